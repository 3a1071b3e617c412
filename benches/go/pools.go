package main

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// pool keeps slices for reuse. franz-go grows one that is too short.
type pool[T any] struct{ slices sync.Pool }

func (p *pool[T]) get() []T {
	slice, _ := p.slices.Get().([]T)
	return slice
}

// pools lets franz-go reuse the memory of the records that are recycled.
type pools struct {
	records      pool[kgo.Record]
	raw          pool[kmsg.Record]
	decompressed pool[byte]
}

func (p *pools) GetRecords(int) []kgo.Record     { return p.records.get() }
func (p *pools) PutRecords(slice []kgo.Record)   { p.records.slices.Put(slice) }
func (p *pools) GetKRecords(int) []kmsg.Record   { return p.raw.get() }
func (p *pools) PutKRecords(slice []kmsg.Record) { p.raw.slices.Put(slice) }
func (p *pools) PutDecompressBytes(slice []byte) { p.decompressed.slices.Put(slice) }

func (p *pools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return p.decompressed.get()
}
