package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type sample struct {
	Records    int64   `json:"records"`
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
	PeakBytes  int64   `json:"peak_bytes"`
	Passes     []int64 `json:"passes"`
}

// meter times the steady part of each pass, by the same rule as the suite's own.
type meter struct {
	sample
	task   task
	warmAt time.Time
	// Of this pass. `since` is zero until its timing starts.
	from  int64
	since time.Time
	cpu   float64
}

// wantsMore takes how many records this pass has counted. Once it says no, the pass is recorded.
func (m *meter) wantsMore(count int64) bool {
	if count == 0 {
		return true
	}
	now := time.Now()
	if m.warmAt.IsZero() {
		m.warmAt = now.Add(time.Duration(m.task.WarmUp * float64(time.Second)))
	}
	if m.since.IsZero() && !now.Before(m.warmAt) && (len(m.Passes) == 0 || count >= m.task.Ramp) {
		m.from, m.since, m.cpu = count, now, cpuSeconds()
	}
	timing := !m.since.IsZero()
	if count < m.task.Records && (!timing || m.Seconds+now.Sub(m.since).Seconds() < m.task.Timed) {
		return true
	}
	if timing {
		m.Records += count - m.from
		m.Seconds += now.Sub(m.since).Seconds()
		m.CPUSeconds += cpuSeconds() - m.cpu
	}
	m.Passes, m.since = append(m.Passes, count), time.Time{}
	return false
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func peakBytes() int64 {
	status, err := os.ReadFile("/proc/self/status")
	check(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kilobytes, err := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
	check(err)
	return kilobytes * 1024
}
