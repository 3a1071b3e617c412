// The Kafka workloads as loops on franz-go. The suite starts it as it does the Java loop, and
// checks the counts that it prints against the broker.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime/debug"
)

// task is what the suite asks for, as JSON in the only argument.
type task struct {
	Work    string  `json:"work"`
	Brokers string  `json:"brokers"`
	Login   *login  `json:"login"`
	Topic   string  `json:"topic"`
	Records int64   `json:"records"`
	Ramp    int64   `json:"ramp"`
	Window  int     `json:"window"`
	Group   string  `json:"group"`
	Output  string  `json:"output"`
	WarmUp  float64 `json:"warm_up"`
	Timed   float64 `json:"timed"`
}

func (t task) relays() bool { return t.Work == "Relay" || t.Work == "RelayJson" }

// login is set for SASL over TLS.
type login struct {
	CA       string `json:"ca"`
	User     string `json:"user"`
	Password string `json:"password"`
}

func main() {
	// The live heap is small, so the default would collect many times a second.
	debug.SetGCPercent(400)
	var t task
	check(json.Unmarshal([]byte(os.Args[1]), &t))
	m := meter{task: t}
	for len(m.Passes) == 0 || m.Seconds < t.Timed {
		pass(t, &m)
	}
	m.PeakBytes = peakBytes()
	check(json.NewEncoder(os.Stdout).Encode(m.sample))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
