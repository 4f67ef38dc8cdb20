package xds

import (
	"runtime"
	"sync"
)

// waker gets streams going a few at a time. Woken all at once, thousands would each hold a stack and one of
// gRPC's write buffers before the first had flushed.
type waker struct {
	mu      sync.Mutex
	queue   []*Stream
	running bool
}

const wakeBatch = 32

func (w *waker) add(s *Stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queue = append(w.queue, s); !w.running {
		w.running = true
		go w.run()
	}
}

func (w *waker) run() {
	for streams := w.take(); len(streams) > 0; streams = w.take() {
		for i, s := range streams {
			go s.wake()
			if i%wakeBatch == wakeBatch-1 {
				runtime.Gosched()
			}
		}
	}
}

func (w *waker) take() (streams []*Stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	streams, w.queue = w.queue, nil
	w.running = len(streams) > 0
	return streams
}
