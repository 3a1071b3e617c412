package main

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	json "github.com/goccy/go-json"
	"github.com/twmb/franz-go/pkg/kgo"
)

type location struct {
	User      string  `json:"user"`
	Timestamp int64   `json:"timestamp"`
	Latitude  float64 `json:"latitude"`
	Longitude float64 `json:"longitude"`
	Accuracy  float64 `json:"accuracy"`
}

// seen takes something of each record, so that the work on it cannot be optimised away.
var seen int64

// run is one partition's records from one poll. It may be committed once none is unconfirmed.
type run struct {
	last        kgo.Record
	unconfirmed atomic.Int64
}

func (r *run) confirm(_ *kgo.Record, err error) {
	check(err)
	r.unconfirmed.Add(-1)
}

// pass reads the topic as a new group, and commits what is done once a second.
func pass(t task, m *meter) {
	ctx := context.Background()
	consumer := newConsumer(t, fmt.Sprintf("%s-%d", t.Group, len(m.Passes)))
	defer consumer.Close()
	var producer *kgo.Client
	if t.relays() {
		producer = newProducer(t)
		defer producer.Close()
	}

	var runs []*run
	var count int64
	committedAt := time.Now()
	for m.wantsMore(count) {
		fetches := consumer.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			records := fetched.Records
			if len(records) == 0 {
				return
			}
			last := records[len(records)-1]
			r := &run{last: kgo.Record{
				Topic: t.Topic, Partition: last.Partition, Offset: last.Offset, LeaderEpoch: last.LeaderEpoch,
			}}
			runs = append(runs, r)
			count += int64(len(records))
			handle(t, producer, records, r)
		})
		if time.Since(committedAt) >= time.Second {
			runs, committedAt = commit(consumer, runs), time.Now()
		}
	}
	if producer != nil {
		check(producer.Flush(ctx))
	}
	// A flush can return while the last promises still run.
	for runs = commit(consumer, runs); len(runs) > 0; runs = commit(consumer, runs) {
		time.Sleep(time.Millisecond)
	}
}

func handle(t task, producer *kgo.Client, records []*kgo.Record, r *run) {
	ctx, confirm := context.Background(), r.confirm
	var place location
	switch t.Work {
	case "Read":
		for _, record := range records {
			if len(record.Value)%2 == 0 {
				seen += int64(len(record.Value))
			}
			record.Recycle()
		}
	case "Decode":
		for _, record := range records {
			check(json.Unmarshal(record.Value, &place))
			seen += place.Timestamp
			record.Recycle()
		}
	case "Relay":
		r.unconfirmed.Store(int64(len(records)))
		for _, record := range records {
			*record = kgo.Record{Topic: t.Output, Key: record.Key, Value: record.Value}
			producer.Produce(ctx, record, confirm)
		}
	case "RelayJson":
		r.unconfirmed.Store(int64(len(records)))
		for _, record := range records {
			check(json.Unmarshal(record.Value, &place))
			value, err := json.Marshal(&place)
			check(err)
			*record = kgo.Record{Topic: t.Output, Key: []byte(place.User), Value: value}
			producer.Produce(ctx, record, confirm)
		}
	default:
		log.Fatalf("%s has no franz-go loop", t.Work)
	}
}

// commit commits the runs up to the first that is not confirmed, and returns the rest.
func commit(consumer *kgo.Client, runs []*run) []*run {
	var done []*kgo.Record
	for len(runs) > 0 && runs[0].unconfirmed.Load() == 0 {
		done, runs = append(done, &runs[0].last), runs[1:]
	}
	if len(done) > 0 {
		check(consumer.CommitRecords(context.Background(), done...))
	}
	return runs
}
