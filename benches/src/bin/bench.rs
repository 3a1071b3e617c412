//! The benchmarks, on mimalloc, which also replaces the `malloc` that librdkafka calls.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    alo_benches::main()
}
