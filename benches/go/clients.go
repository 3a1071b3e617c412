package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

func newConsumer(t task, group string) *kgo.Client {
	options := []kgo.Opt{
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(t.Topic),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.DisableAutoCommit(),
		kgo.DisableFetchCRCValidation(),
	}
	// A relay gives its records on to the producer, so it has none to recycle.
	if !t.relays() {
		options = append(options, kgo.WithPools(&pools{}))
	}
	return newClient(t, options...)
}

// Idempotence, acks from all replicas and Java's hash of the key are franz-go's defaults.
func newProducer(t task) *kgo.Client {
	return newClient(t,
		// Its default is snappy, and no other side compresses.
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(5*time.Millisecond),
		kgo.MaxBufferedRecords(t.Window),
	)
}

func newClient(t task, options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(strings.Split(t.Brokers, ",")...))
	if t.Login != nil {
		pem, err := os.ReadFile(t.Login.CA)
		check(err)
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(pem) {
			log.Fatalf("%s holds no certificate", t.Login.CA)
		}
		options = append(options,
			kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
			kgo.SASL(plain.Auth{User: t.Login.User, Pass: t.Login.Password}.AsMechanism()),
		)
	}
	client, err := kgo.NewClient(options...)
	check(err)
	return client
}
