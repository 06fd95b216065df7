//! Key rendering, which is a wire format: every way of taking a lock must agree on it.

use std::collections::HashSet;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::post;
use distlock::{Client, Error, ErrorKind, KeyTemplate, distributed_lock};
use distlock_tests::assert_fails;
use distlock_tower::LockLayer;

use crate::site::Site;
use crate::support::{held_names, holds, memory};

async fn held_name(State(client): State<Client>) -> String {
    held_names(&client).await.concat()
}

/// The name that a `KeyTemplate`, the attribute and the layer all give these values.
async fn agreed_name(row: &str, seat: &str) -> String {
    #[distributed_lock(key = "seat_<row>_<seat>", client = client.0)]
    async fn annotated(
        Path((row, seat)): Path<(String, String)>,
        client: State<Client>,
    ) -> Result<String, Error> {
        Ok(held_name(client).await)
    }

    let client = memory().await;
    let layer = LockLayer::path::<(String, String)>(client.clone(), "seat_<row>_<seat>").unwrap();
    let router = Router::new()
        .route("/attribute/{row}/{seat}", post(annotated))
        .route("/layer/{row}/{seat}", post(held_name).route_layer(layer));
    let site = Site::axum(router.with_state(client)).await;

    let name = KeyTemplate::new("seat_<row>_<seat>").unwrap().render(&[&row, &seat]).unwrap();
    let in_url = |text: &str| text.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
    for way in ["attribute", "layer"] {
        let reply = site.post(&format!("/{way}/{}/{}", in_url(row), in_url(seat))).await;
        assert_eq!(reply.summary(), (200, &*name), "{way}");
    }
    name
}

#[tokio::test]
async fn the_attribute_the_layer_and_the_template_render_alike() {
    assert_eq!(agreed_name("a", "1").await, "seat_a_1");
    assert_eq!(agreed_name("a_b", "c").await, "seat_a%5Fb_c");
    assert_eq!(agreed_name("a", "b_c").await, "seat_a_b%5Fc");
    assert_eq!(agreed_name("a%5Fb", "c").await, "seat_a%255Fb_c");
    assert_eq!(agreed_name("前排 {1}", "a/b").await, "seat_前排 {1}_a/b");
}

#[tokio::test]
async fn a_lone_placeholder_is_never_escaped() {
    #[distributed_lock(key = "{user}_<name>_50%")]
    async fn annotated(name: &str) -> Result<bool, Error> {
        Ok(holds("{user}_a_b%_50%"))
    }

    assert!(memory().await.as_default(annotated("a_b%")).await.unwrap());
    let template = KeyTemplate::new("{user}_<name>_50%").unwrap();
    assert_eq!(template.render(&[&"a_b%"]).unwrap(), "{user}_a_b%_50%");
}

#[test]
fn different_values_never_share_a_name() {
    let pieces = ["", "_", "%", "5", "F", "%5F", "5F", "é", ":", "a"];
    let values: HashSet<_> = pieces.iter().flat_map(|a| pieces.map(|b| [*a, b].concat())).collect();
    for text in ["<x>_<y>", "k<x>_:<y>_", "<x>é<y>", "<x>5<y>", "<x>F<y>", "<x>5F<y>"] {
        let template = KeyTemplate::new(text).unwrap();
        let mut names = HashSet::new();
        for (x, y) in values.iter().flat_map(|x| values.iter().map(move |y| (x, y))) {
            assert!(names.insert(template.render(&[x, y]).unwrap()), "{text}: {x:?}, {y:?}");
        }
    }
}

#[tokio::test]
async fn malformed_templates_are_refused_when_they_are_made() {
    let client = memory().await;
    for text in ["", "a_<x", "a_<>", "<x><y>", "<x>%<y>"] {
        assert_fails(KeyTemplate::new(text), ErrorKind::Config);
        assert_fails(LockLayer::path::<(u8, u8)>(client.clone(), text), ErrorKind::Config);
    }
}

#[test]
fn a_template_needs_one_value_for_each_placeholder() {
    let template = KeyTemplate::new("a_<x>_<y>").unwrap();
    assert_fails(template.render(&[&1]), ErrorKind::Config);
    assert_fails(template.render(&[&1, &2, &3]), ErrorKind::Config);
}

#[tokio::test]
async fn placeholders_follow_fields_and_patterns() {
    struct Order {
        id: u64,
        line: (u8, String),
    }

    struct Request {
        order: Order,
    }

    #[distributed_lock(key = "<request.order.id>:<request.order.line.1>:<renamed>:<first>")]
    async fn place(
        request: &Request,
        Order { id: renamed, .. }: Order,
        [first, _]: [char; 2],
    ) -> Result<bool, Error> {
        Ok(holds("1:tea:2:x"))
    }

    let order = |id| Order { id, line: (0, "tea".to_owned()) };
    let request = Request { order: order(1) };
    assert!(memory().await.as_default(place(&request, order(2), ['x', 'y'])).await.unwrap());
}

#[tokio::test]
async fn an_empty_or_oversized_name_does_not_run_the_body() {
    #[distributed_lock(key = "<name>")]
    async fn section(name: &str) -> Result<(), Error> {
        panic!("ran under the name {name:?}")
    }

    let client = memory().await;
    for name in [String::new(), "x".repeat(1025)] {
        assert!(
            assert_fails(client.as_default(section(&name)).await, ErrorKind::Invalid)
                .contains("024")
        );
    }
}
