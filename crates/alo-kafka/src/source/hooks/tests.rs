use std::time::Duration;

use parking_lot::Mutex;

use super::*;

/// A runner whose hooks note their starts, and whose revoke hook never ends.
struct Rig {
    tasks: Tasks,
    story: Arc<Mutex<Vec<&'static str>>>,
}

const REVOKE: HookKind = HookKind::Revoke {
    is_lost: false,
    within: Duration::from_secs(3600),
};

fn partition() -> PartitionId {
    PartitionId::new("orders", 0)
}

impl Rig {
    fn new() -> Self {
        let story = Arc::<Mutex<Vec<_>>>::default();
        let (assigns, revokes) = (Arc::clone(&story), Arc::clone(&story));
        let hooks = Hooks {
            assign: boxed(move |_| {
                assigns.lock().push("assigned");
                async { anyhow::Ok(()) }
            }),
            revoke: boxed(move |it: Revoked| {
                revokes
                    .lock()
                    .push(if it.is_lost() { "lost" } else { "revoked" });
                std::future::pending::<anyhow::Result<()>>()
            }),
            runtime: Some(Handle::current()),
        };
        let tasks = Tasks::new(hooks, &Arc::default());
        Self { tasks, story }
    }

    fn call(&mut self, kind: HookKind) {
        self.tasks.call(HookCall {
            ticket: Ticket::default(),
            partition: partition(),
            offset: 0,
            kind,
        });
    }

    /// Lets the tasks run, and gives the hooks that have begun and how many have ended since.
    async fn after(&mut self, seconds: u64) -> (Vec<&'static str>, usize) {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let ends = std::iter::from_fn(|| self.tasks.next_end()).count();
        (std::mem::take(&mut *self.story.lock()), ends)
    }
}

#[tokio::test(start_paused = true)]
async fn an_assign_hook_waits_for_the_revoke_hook_before_it() {
    let mut rig = Rig::new();
    rig.call(REVOKE);
    rig.call(HookKind::Assign);
    assert_eq!(rig.after(1).await, (vec!["revoked"], 0));
    assert_eq!(rig.after(3600).await, (vec!["assigned"], 2));
}

#[tokio::test(start_paused = true)]
async fn a_revoke_hook_that_is_given_up_is_cancelled_or_told_so_if_it_has_not_begun() {
    let mut rig = Rig::new();
    rig.call(REVOKE);
    assert_eq!(rig.after(1).await, (vec!["revoked"], 0));
    rig.tasks.cancel(&partition());
    assert_eq!(rig.after(1).await, (vec![], 1));

    rig.call(REVOKE);
    rig.tasks.cancel(&partition());
    assert_eq!(rig.after(1).await, (vec!["lost"], 0));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_revoke_hook_takes_no_further_step_though_it_could() {
    let (mut rig, gate) = (Rig::new(), Arc::new(tokio::sync::Notify::new()));
    let (story, opened) = (Arc::clone(&rig.story), Arc::clone(&gate));
    rig.tasks.hooks.revoke = boxed(move |_| {
        let (story, gate) = (Arc::clone(&story), Arc::clone(&opened));
        async move {
            gate.notified().await;
            story.lock().push("saved");
            anyhow::Ok(())
        }
    });
    rig.call(REVOKE);
    assert_eq!(rig.after(1).await, (vec![], 0));
    gate.notify_one();
    rig.tasks.cancel(&partition());
    assert_eq!(rig.after(1).await, (vec![], 1));
}
