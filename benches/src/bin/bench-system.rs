//! The benchmarks, on the system's own allocator.

fn main() -> anyhow::Result<()> {
    alo_benches::main()
}
