//! The decorator mechanism. This binary registers decorators, so it shares none with other tests.

use std::sync::Arc;
use std::time::Duration;

use alo::decorate::{self, Arrival, Attachment, Context, Decorator, Decorators, Listener};
use alo::testing::{Collector, TestMessage, Topic};
use alo::{Ack, AloStream, Control, ErrorKind, Outcome};
use parking_lot::Mutex;

/// Adds its name to the message's [`Seen`].
#[derive(Clone)]
struct Sign(&'static str);

#[derive(Clone, Debug, Default, PartialEq)]
struct Seen(String);

impl Decorator for Sign {
    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        let Seen(before) = arrival.get().cloned().unwrap_or_default();
        arrival.insert(Seen(before + self.0));
    }
}

alo::register_decorator!(name = "c", order = 5, Sign("c"));
alo::register_decorator!(name = "z", order = -1, Sign("z"));
alo::register_decorator!(name = "b", order = 5, Sign("b"));
alo::register_decorator!(name = "c", order = 5, Sign("c"));

async fn seen(stream: impl AloStream) -> Vec<String> {
    let out = Collector::new();
    let names = stream.map(|_| decorate::get::<Seen>().unwrap_or_default().0);
    names.forward(out.clone()).await.unwrap();
    out.values()
}

#[derive(Clone, Debug, PartialEq)]
struct Tenant(String);

#[derive(Clone)]
struct Tenants;

impl Decorator for Tenants {
    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        if let Some(name) = arrival.header("tenant") {
            arrival.insert(Tenant(name.to_owned()));
        }
    }
}

fn tenant() -> Option<String> {
    decorate::get().map(|Tenant(name)| name)
}

/// An empty name makes a message with no tenant.
fn of_tenants<S: ToString>(
    names: impl IntoIterator<Item = S>,
) -> impl AloStream<Value = TestMessage> + Unpin {
    let messages = names.into_iter().map(|name| match name.to_string() {
        name if name.is_empty() => TestMessage::new(""),
        name => TestMessage::new(name.clone()).with_header("tenant", name),
    });
    Topic::of(messages).source().as_messages().decorate(Tenants)
}

/// Writes down every call, and panics in the one named by `panics_in`.
#[derive(Clone, Default)]
struct Probe {
    name: &'static str,
    panics_in: &'static str,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Probe {
    fn named(&self, name: &'static str) -> Self {
        Self {
            name,
            ..self.clone()
        }
    }

    fn note(&self, call: &str) {
        assert_ne!(call, self.panics_in);
        self.calls.lock().push(format!("{}{call}", self.name));
    }

    fn outcomes(&self) -> Vec<String> {
        let calls = self.calls.lock();
        calls
            .iter()
            .filter(|c| c.ends_with("ed"))
            .cloned()
            .collect()
    }
}

struct Probed(Probe);

impl Decorator for Probe {
    fn start(&mut self, _: &Control) {
        self.note("start");
    }

    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        self.note("decorate");
        arrival.attach(Probed(self.clone()));
        let probe = self.clone();
        arrival.on_settle(move |outcome| {
            probe.note(match outcome {
                Outcome::Acked => "acked",
                Outcome::Nacked(_) => "nacked",
                Outcome::Released => "released",
            });
        });
    }
}

impl Attachment for Probed {
    fn enter(&self) {
        self.0.note("enter");
    }

    fn exit(&self) {
        self.0.note("exit");
    }

    fn write_headers(&self, write: &mut dyn FnMut(&str, &[u8])) {
        self.0.note("headers");
        write("probe", self.0.name.as_bytes());
    }

    fn merge(members: &[&Self]) -> Option<Self> {
        members[0].0.note("merge");
        Some(Self(members[0].0.clone()))
    }
}

impl Drop for Probed {
    fn drop(&mut self) {
        assert_ne!(self.0.panics_in, "drop");
    }
}

#[test]
fn an_ack_stays_small() {
    assert!(size_of::<Ack>() <= 40, "{}", size_of::<Ack>());
}

#[tokio::test]
async fn registered_decorators_apply_once_each_by_order_and_name() {
    assert_eq!(seen(Topic::of([1]).source()).await, ["zbc"]);
}

#[tokio::test]
async fn an_explicit_list_replaces_the_registered_even_if_empty() {
    let source = || Topic::of([1]).source();
    assert_eq!(seen(source().decorate(Decorators::none())).await, [""]);
    assert_eq!(seen(source().decorate(Sign("x"))).await, ["x"]);
    let both = Decorators::registered().with(Sign("x"));
    assert_eq!(seen(source().decorate(both)).await, ["zbcx"]);
}

#[tokio::test]
async fn calls_add_up_for_each_source() {
    let left = Topic::of([1]).source().decorate(Sign("l"));
    let both = left.merge(Topic::of([2]).source()).decorate(Sign("m"));
    let mut names = seen(both).await;
    names.sort();
    assert_eq!(names, ["lm", "m"]);
}

#[tokio::test]
async fn registered_decorators_pass_over_what_has_been_through_a_source() {
    let again = alo::try_from_stream(Topic::of([1]).source().into_stream());
    assert_eq!(seen(again).await, ["zbc"]);
    let bare = Topic::of([1]).source().decorate(Decorators::none());
    assert_eq!(seen(alo::try_from_stream(bare.into_stream())).await, [""]);
}

#[tokio::test]
async fn explicit_decorators_add_to_a_context_and_each_hears_the_outcome_once() {
    let probe = Probe::default();
    let inner = Decorators::from(Sign("i")).with(probe.named("inner "));
    let outer = Decorators::from(Sign("o")).with(probe.named("outer "));
    let first = Topic::of([1]).source().decorate(inner).into_stream();
    assert_eq!(
        seen(alo::try_from_stream(first).decorate(outer)).await,
        ["io"]
    );
    assert_eq!(probe.outcomes(), ["outer acked", "inner acked"]);
}

#[tokio::test]
async fn a_listener_hears_each_message_once_alone_or_among_others() {
    #[derive(Clone)]
    struct Listens(Listener);

    impl Decorator for Listens {
        fn decorate(&mut self, arrival: &mut Arrival<'_>) {
            arrival.listen(&self.0);
        }
    }

    let probe = Probe::default();
    let listens = |name| {
        let probe = probe.named(name);
        Listens(Listener::new(move |_| probe.note(" heard")))
    };
    let source = || Topic::of([1, 2]).source().decorate(listens("a"));
    let heard = || std::mem::take(&mut *probe.calls.lock());

    assert_eq!(seen(source()).await, ["", ""]);
    assert_eq!(heard(), ["a heard"; 2]);

    let among_others = source().decorate(Sign("s")).decorate(listens("b"));
    assert_eq!(seen(among_others).await, ["s", "s"]);
    assert_eq!(heard(), ["b heard", "a heard"].repeat(2));

    let again = alo::try_from_stream(source().decorate(Sign("s")).into_stream());
    assert_eq!(seen(again.decorate(listens("b"))).await, ["s", "s"]);
    assert_eq!(heard(), ["b heard", "a heard"].repeat(2));
}

#[tokio::test]
async fn decorating_a_stream_that_has_been_polled_fails_it() {
    let mut source = Topic::of([1, 2]).source();
    source.recv().await.unwrap().unwrap().ack();
    let error = source.decorate(Tenants).map(drop).run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("`decorate`"), "{error}");
}

#[tokio::test]
async fn decorators_nest_in_the_order_given() {
    let probe = Probe::default();
    let source = Topic::of([1]).source();
    let source = source
        .decorate(probe.named("a "))
        .decorate(probe.named("b "));
    source.map(|_| probe.note("closure")).run().await.unwrap();
    assert_eq!(
        probe.calls.lock().join(", "),
        "a start, b start, a decorate, b decorate, a enter, b enter, closure, \
         b exit, a exit, b acked, a acked"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_value_follows_its_message_into_children_awaits_tasks_and_threads() {
    let out = Collector::new();
    of_tenants(0..200)
        .flat_map(|_| [tenant(), tenant()])
        .process(16, |expected| async move {
            tokio::task::yield_now().await;
            let context = Context::current().unwrap();
            let in_task = tokio::spawn(context.clone().wrap(async { tenant() })).await?;
            let in_thread = tokio::task::spawn_blocking(move || context.scope(tenant)).await?;
            let unwrapped = tokio::spawn(async { tenant() }).await?;
            assert_eq!([&in_task, &in_thread, &tenant()], [&expected; 3]);
            assert_eq!(unwrapped, None);
            anyhow::Ok(expected.unwrap())
        })
        .forward(out.clone())
        .await
        .unwrap();
    assert_eq!(out.values().len(), 400);
    assert_eq!(tenant(), None);
}

#[tokio::test]
async fn a_batch_has_a_value_only_if_every_member_has_it() {
    fn describe() -> String {
        let context = Context::current().unwrap();
        let all: Vec<_> = context.all::<Tenant>().iter().map(|t| &*t.0).collect();
        format!("{} of {}", tenant().unwrap_or("-".into()), all.join(""))
    }
    let source = || of_tenants(["a", "a", "a", "b", "a", ""]);
    let expected = ["a of aa", "- of ab", "- of a"];
    let linger = Duration::from_secs(60);

    let out = Collector::new();
    let batches = source().batch(2, linger).map(|_| describe());
    batches.forward(out.clone()).await.unwrap();
    assert_eq!(out.values(), expected);

    let found = Arc::new(Mutex::new(Vec::new()));
    let handler = {
        let found = Arc::clone(&found);
        move |_| {
            found.lock().push(describe());
            async { anyhow::Ok(()) }
        }
    };
    source()
        .process_batch(1, 2, linger, handler)
        .run()
        .await
        .unwrap();
    assert_eq!(*found.lock(), expected);
}

#[tokio::test]
async fn deep_and_diamond_shaped_merges_take_linear_time_and_no_stack() {
    let mut source = of_tenants(["a", "b"]);
    let (first, second) = (
        source.recv().await.unwrap().unwrap(),
        source.recv().await.unwrap().unwrap(),
    );
    let pair = [first.as_ack().context(), second.as_ack().context()];
    let mut whole = Context::merge(pair).unwrap();
    for _ in 0..100_000 {
        whole = Context::merge([&whole, &whole]).unwrap();
    }
    assert_eq!(whole.all::<Tenant>().len(), 2);
    drop(whole);
    Ack::merge([first.into_parts().1, second.into_parts().1]).ack();
}

#[tokio::test]
async fn each_outcome_is_told_once_through_splits_and_merges() {
    let probe = Probe::default();
    let source = Topic::of(0..4)
        .source()
        .skip_nacks()
        .decorate(probe.clone());
    let mut batches = source
        .flat_map(|n| [n, n])
        .batch(2, Duration::from_secs(60));
    let mut taken = Vec::new();
    for _ in 0..4 {
        taken.push(batches.recv().await.unwrap().unwrap());
    }
    // The last parent stays open until its children are known to be all out.
    assert!(batches.recv().await.unwrap().is_none());
    assert!(probe.outcomes().is_empty());
    taken.remove(0).ack();
    taken.remove(0).nack("no");
    taken.remove(0).release();
    drop(taken);
    assert_eq!(
        probe.outcomes(),
        ["acked", "nacked", "released", "released"]
    );
}

#[tokio::test]
async fn a_panic_in_a_decorator_changes_no_outcome_and_spares_the_others() {
    for panics_in in [
        "start", "decorate", "enter", "exit", "merge", "headers", "acked", "drop",
    ] {
        let sound = Probe::default().named("sound ");
        let faulty = Probe {
            panics_in,
            ..Probe::default()
        };
        let list = Decorators::from(faulty.clone())
            .with(sound.clone())
            .with(faulty);
        let topic = Topic::of(0..4);
        let out = Collector::new();
        (topic.source().decorate(list).map(|n| n))
            .batch(2, Duration::from_secs(60))
            .map(|batch| {
                if let Some(context) = Context::current() {
                    context.write_headers(|_, _| {});
                }
                batch
            })
            .forward(out.clone())
            .await
            .unwrap_or_else(|error| panic!("{panics_in}: {error}"));
        assert_eq!(out.values(), [[0, 1], [2, 3]], "{panics_in}");
        assert_eq!(topic.acked(), [0, 1, 2, 3], "{panics_in}");
        assert_eq!(sound.outcomes(), ["sound acked"; 4], "{panics_in}");
    }
}

#[tokio::test]
async fn a_panic_in_a_closure_leaves_the_context() {
    let probe = Probe::default();
    let source = Topic::of([1]).source().decorate(probe.clone());
    source.map(|_| panic!("no")).run().await.unwrap_err();
    assert!(Context::current().is_none());
    assert_eq!(probe.calls.lock()[2..5], ["enter", "exit", "nacked"]);
}

#[tokio::test]
async fn a_decorator_that_holds_its_sources_control_is_freed() {
    #[derive(Clone)]
    struct Holder(Control, Arc<()>);

    impl Decorator for Holder {
        fn decorate(&mut self, _: &mut Arrival<'_>) {
            assert!(self.0.failure().is_none() && Arc::strong_count(&self.1) > 1);
        }
    }

    for polled in [false, true] {
        let alive = Arc::new(());
        let source = Topic::of([1]).source();
        let holder = Holder(source.control(), Arc::clone(&alive));
        let stream = source.decorate(holder).map(drop);
        match polled {
            true => stream.run().await.unwrap(),
            false => drop(stream),
        }
        assert_eq!(Arc::strong_count(&alive), 1, "polled: {polled}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_has_a_value_if_all_its_events_have_it() {
    for (last, common, count) in [("a", Some("a"), 3000), ("b", None, 3000), ("", None, 2999)] {
        let events = of_tenants(std::iter::repeat_n("a", 2999).chain([last]));
        let windows = events.window(Duration::from_secs(10));
        let windows = windows.time(|_| std::time::UNIX_EPOCH).collect();
        let all = || Context::current().unwrap().all::<Tenant>().len();
        let out = Collector::new();
        let seen = windows.map(|_| (tenant(), all()));
        seen.forward(out.clone()).await.unwrap();
        assert_eq!(out.values(), [(common.map(str::to_owned), count)]);
    }
}
