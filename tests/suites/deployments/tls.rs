//! TLS with a private authority. No test installs a crypto provider.

use distlock::Client;
use distlock_tests::{Cluster, Node, RedisServer, Sentinel, Setup, pass_through};

use crate::authority::Authority;
use crate::support::{bare, refusal, steady, use_everything};

fn url(node: &Node) -> String {
    format!("rediss://{}", node.address())
}

/// Good certificates work, and each kind of bad one is an error that no retry is spent on.
async fn check_certificates(authority: &Authority, url: &str) {
    use_everything(authority.client(url)).await;
    let stranger = Authority::new();
    let (certificate, key) = stranger.issue("client");
    for (fault, builder) in [
        ("another root", authority.client(url).root_certificate(stranger.root())),
        ("no client certificate", Client::builder(url).root_certificate(authority.root())),
        ("a stranger's certificate", authority.client(url).client_certificate(certificate, key)),
    ] {
        println!("{fault}");
        let message = refusal(builder).await;
        assert!(message.contains("certificate"), "{fault}: {message}");
    }
}

#[tokio::test]
async fn one_server_checks_certificates_both_ways() {
    let authority = Authority::new();
    let node = Node::with_tls(authority.server_arguments("127.0.0.1")).await;
    check_certificates(&authority, &url(&node)).await;
}

#[tokio::test]
async fn sentinel_checks_certificates_both_ways() {
    let authority = Authority::new();
    let setup = Setup { tls: Some(authority.server_arguments("127.0.0.1")), ..steady() };
    check_certificates(&authority, &Sentinel::start_with(&setup).await.url()).await;
}

#[tokio::test]
async fn cluster_checks_certificates_both_ways() {
    let authority = Authority::new();
    let setup = Setup { tls: Some(authority.server_arguments("127.0.0.1")), ..bare() };
    check_certificates(&authority, &Cluster::start_with(&setup).await.url()).await;
}

#[tokio::test]
async fn a_root_certificate_is_enough_where_the_server_asks_for_no_more() {
    let authority = Authority::new();
    let node = Node::with_tls(authority.server_arguments("127.0.0.1")).await;
    node.server.query::<()>(&["CONFIG", "SET", "tls-auth-clients", "no"]).await;
    let builder = Client::builder(url(&node));
    assert!(refusal(builder.clone()).await.contains("certificate"));
    let client = builder.root_certificate(authority.root()).connect().await.unwrap();
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn a_certificate_for_another_host_is_refused() {
    let authority = Authority::new();
    let node = Node::with_tls(authority.server_arguments("other.invalid")).await;
    assert!(refusal(authority.client(&url(&node))).await.contains("certificate"));
}

#[tokio::test]
async fn certificates_that_are_not_pem_are_refused() {
    let authority = Authority::new();
    let node = Node::with_tls(authority.server_arguments("127.0.0.1")).await;
    refusal(authority.client(&url(&node)).root_certificate("ca.pem")).await;
    refusal(authority.client(&url(&node)).client_certificate("client.pem", "client.key")).await;
}

#[tokio::test]
async fn certificates_with_a_plain_url_are_refused_rather_than_ignored() {
    let server = RedisServer::start().await;
    let message = refusal(Authority::new().client(&server.url())).await;
    assert!(message.contains("rediss"), "{message}");
}

#[tokio::test]
async fn the_users_own_client_keeps_its_certificates() {
    let authority = Authority::new();
    let node = Node::with_tls(authority.server_arguments("127.0.0.1")).await;
    let (client_cert, client_key) = authority.issue("client");
    let certificates = redis::TlsCertificates {
        client_tls: Some(redis::ClientTlsConfig {
            client_cert: client_cert.into(),
            client_key: client_key.into(),
        }),
        root_cert: Some(authority.root().into()),
    };
    let own = redis::Client::build_with_tls(url(&node), certificates).unwrap();
    use_everything(Client::builder(own)).await;
}

#[tokio::test]
async fn a_self_signed_server_is_accepted_only_when_the_url_says_so() {
    let authority = Authority::new();
    let node = Node::with_tls(authority.server_arguments("other.invalid")).await;
    node.server.query::<()>(&["CONFIG", "SET", "tls-auth-clients", "no"]).await;
    assert!(refusal(Client::builder(url(&node))).await.contains("certificate"));
    use_everything(Client::builder(url(&node) + "/#insecure")).await;
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_is_reached_at_the_urls_host() {
    let authority = Authority::new();
    let setup = Setup { tls: Some(authority.server_arguments("localhost")), ..bare() };
    let cluster = Cluster::start_with(&setup).await;
    let url = format!("rediss+cluster://localhost:{}", cluster.nodes[0].address().port());
    let message = refusal(authority.client(&url)).await;
    assert!(message.contains("certificate") && message.contains("nodes_at_url_host"), "{message}");
    use_everything(authority.client(&url).nodes_at_url_host()).await;
}
