//! Registration is for the whole program, so it has a test binary to itself.

use alo::decorate::{Context, Decorators};
use alo::{AloStream, testing::Topic};
use metrics_exporter_prometheus::PrometheusBuilder;

alo_decorators::register!();
alo_decorators::register!();

#[tokio::test]
async fn one_line_gives_every_source_spans_and_metrics_once() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recorder = metrics::set_default_local_recorder(&recorder);
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());

    let in_span = |()| {
        assert_eq!(
            tracing::Span::current().metadata().unwrap().name(),
            "message"
        )
    };
    Topic::of([(); 3])
        .source()
        .map(in_span)
        .run()
        .await
        .unwrap();
    let opted_out = Topic::of([(); 5]).source().decorate(Decorators::none());
    opted_out
        .map(|()| assert!(Context::current().is_none()))
        .run()
        .await
        .unwrap();

    let page = recorder.handle().render();
    let received = "alo_received_total{system=\"memory\",source=\"test\"} 3\n";
    assert!(page.contains(received), "{page}");
}
