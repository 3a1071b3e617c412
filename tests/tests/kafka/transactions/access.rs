//! A right that the cluster denies. No abort would bring it, and no record is to blame.

use alo_tests::PrivateKafka;

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_denied_right_is_an_error_and_nothing_is_committed() {
    let settings = [
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
    ];
    let cluster = PrivateKafka::with_settings(1, &settings).await;
    let rig = async || Rig::on(cluster.witness(), 1, 10).await;
    let (read_only, hidden) = tokio::join!(rig(), rig());
    // A resource that has a rule allows only what its rules do.
    let allow_only = async |whom, resources: &[&str]| {
        let rule = [
            "--add",
            "--allow-principal",
            whom,
            "--operation",
            "Describe",
        ];
        let args = [&rule, resources].concat();
        cluster.witness().tool("AclCommand", &args, "").await;
    };
    let closed = ["--topic", &hidden.out, "--transactional-id", "taken"];
    allow_only("User:*", &["--topic", &read_only.out]).await;
    allow_only("User:other", &closed).await;

    let refused = hidden.job().set(ID, "taken").connect_transactional().await;
    assert_mentions(&refused.unwrap_err(), &["transactions", "authorization"]);
    for rig in [read_only, hidden] {
        let error = rig.relay(rig.job()).await.end().await.unwrap_err();
        assert_mentions(&error, &["Topic authorization"]);
        assert_eq!(rig.commits().await, [0]);
        assert_eq!(rig.witness.read_settled(&rig.dead).await, []);
    }
}
