import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Times the steady part of each pass, by the same rule as the suite's own meter. */
final class Meter {
    private final Task task;
    private final List<Long> passes = new ArrayList<>();
    private long records;
    private double seconds, cpuSeconds;
    private Double warmAt;
    /** Null until this pass's timing starts. */
    private Start start;

    private record Start(long count, double time, double cpu) {}

    Meter(Task task) {
        this.task = task;
    }

    int passes() {
        return passes.size();
    }

    boolean wantsAnotherPass() {
        return passes.isEmpty() || seconds < task.timed();
    }

    /** Takes how many records this pass has counted. Once it says no, the pass is recorded. */
    boolean wantsMore(long count) {
        if (count == 0) {
            return true;
        }
        double now = System.nanoTime() / 1e9;
        if (warmAt == null) {
            warmAt = now + task.warmUp();
        }
        if (start == null && now >= warmAt && (passes.isEmpty() || count >= task.ramp())) {
            start = new Start(count, now, cpu());
        }
        if (count < task.records() && (start == null || seconds + (now - start.time) < task.timed())) {
            return true;
        }
        if (start != null) {
            records += count - start.count;
            seconds += now - start.time;
            cpuSeconds += cpu() - start.cpu;
        }
        passes.add(count);
        start = null;
        return false;
    }

    Map<String, Object> sample() throws IOException {
        String peak = Files.readAllLines(Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM:")).findFirst().orElseThrow();
        return Map.of("records", records, "seconds", seconds, "cpu_seconds", cpuSeconds, "passes", passes,
                "peak_bytes", Long.parseLong(peak.replaceAll("\\D", "")) * 1024);
    }

    private static double cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1e9;
    }
}
