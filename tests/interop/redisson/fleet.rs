//! A Java process and a Rust client on one store.

use std::path::Path;
use std::sync::LazyLock;

use distlock::Client;
use distlock_tests::{Fixture, PATIENCE, Worker, eventually, millis};
use tokio::process::Command;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/redisson");

/// Has Maven fetch Redisson, and compiles `Peer.java`.
static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("redisson");
    let list = classes.join("jars");
    run(std::process::Command::new("mvn")
        .args(["--batch-mode", "--quiet", "dependency:build-classpath"])
        .arg(format!("-Dmdep.outputFile={}", list.display())));
    let jars = std::fs::read_to_string(list).unwrap();
    run(std::process::Command::new("javac").args(["-cp", &jars, "Peer.java", "-d"]).arg(&classes));
    format!("{}:{jars}", classes.display())
});

fn run(command: &mut std::process::Command) {
    let status = command.current_dir(FOLDER).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

pub struct Fleet {
    pub java: Worker,
    pub rust: Client,
    pub store: Fixture,
}

impl Fleet {
    pub async fn standalone() -> Self {
        Self::start(Fixture::standalone().await, "standalone").await
    }

    pub async fn cluster() -> Self {
        Self::start(Fixture::cluster().await, "cluster").await
    }

    async fn start(store: Fixture, topology: &str) -> Self {
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-Dslf4j.internal.verbosity=ERROR"]);
        java.args(["-cp", &CLASS_PATH, "Peer", topology, &store.server_of("any").url()]);
        let java = Worker::spawn(&mut java).await;
        let rust = store.builder().redisson_compatible().timeout(PATIENCE).connect().await.unwrap();
        Self { java, rust, store }
    }

    /// Waits until somebody, or nobody, listens for the release of a lock. A waiter asks once more
    /// when it has subscribed, so this also leaves it time to fall asleep.
    pub async fn until_listeners(&self, name: &str, wanted: bool) {
        eventually("the lock's channel has the expected listeners", async || {
            let mut channels = Vec::new();
            // A plain channel may be on any node, and these three keys are on three.
            for server in ["a", "b", "c"].map(|key| self.store.server_of(key)) {
                for kind in ["CHANNELS", "SHARDCHANNELS"] {
                    let listed = server.try_query::<Vec<String>>(&["PUBSUB", kind]).await;
                    channels.extend(listed.unwrap_or_default());
                }
            }
            channels.iter().any(|channel| channel.contains(name)) == wanted
        })
        .await;
        if wanted {
            tokio::time::sleep(millis(100)).await;
        }
    }
}
