//! Makes tests of scenarios: one for each site and direction.

/// Runs each `async fn(&Fleet)` on one Redis, with full rights and under the released ACL, and on
/// one PostgreSQL.
macro_rules! on_one_server {
    ($($scenario:ident),+ $(,)?) => {
        $(on_sites!($scenario: server, server_under_acl, postgres);)+
    };
}

/// Like `on_one_server`, and on Sentinel and Cluster too.
macro_rules! everywhere {
    ($($scenario:ident),+ $(,)?) => {
        $(on_sites!($scenario: server, server_under_acl, postgres, sentinel_under_acl, cluster_under_acl);)+
    };
}

/// Like `on_one_server` without the Redis with full rights, for scenarios that keep the cores busy.
macro_rules! once_on_each_store {
    ($($scenario:ident),+ $(,)?) => {
        $(on_sites!($scenario: server_under_acl, postgres);)+
    };
}

/// Runs each scenario on PostgreSQL alone.
macro_rules! on_postgres {
    ($($scenario:ident),+ $(,)?) => {
        $(on_sites!($scenario: postgres);)+
    };
}

/// Runs each scenario in Redisson mode, on one server and in Cluster.
macro_rules! in_redisson_mode {
    ($($scenario:ident),+ $(,)?) => {
        $(on_sites!($scenario: redisson_server, redisson_server_under_acl, redisson_cluster_under_acl);)+
    };
}

/// Runs a scenario on the sites that these functions of `Site` start.
macro_rules! on_sites {
    ($scenario:ident: $($site:ident),+) => {
        mod $scenario {
            $(mod $site {
                use crate::fleet::Fleet;
                use crate::site::Site;

                #[tokio::test]
                async fn released_first() {
                    super::super::$scenario(&Fleet::released_first(Site::$site().await)).await;
                }

                #[tokio::test]
                async fn current_first() {
                    super::super::$scenario(&Fleet::current_first(Site::$site().await)).await;
                }
            })+
        }
    };
}
