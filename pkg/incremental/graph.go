// Package incremental recomputes only what a change touches.
//
// Inputs live in a [Table]. A [Memo] is a function whose results are kept, together with a record of each
// key, index bucket and other memo that they read, misses included. A [Watch] keeps one result current.
// A change reruns its readers, and stops wherever a result comes out the same. A result is freed with its last reader.
//
// Nothing here is safe for concurrent use.
package incremental

import (
	"fmt"
	"runtime/debug"
)

// Graph holds the dependencies among the tables, memos and watches that are made on it.
type Graph struct {
	// stale are the watches that a change may have affected.
	stale []*node
	// unread are nodes that lost their last reader. Most regain one before the change is through.
	unread []*node
	stats  Stats
}

// Stats count a graph's work and size.
type Stats struct {
	// Runs is how often a memo has been computed.
	Runs uint64
	// Results is how many results of memos are held.
	Results int
}

// Stats returns the graph's counters.
func (g *Graph) Stats() Stats { return g.stats }

// Settle brings every watch up to date with the tables, and frees what is no longer read.
func (g *Graph) Settle() {
	for _, watch := range g.stale {
		watch.refresh()
	}
	clear(g.stale)
	g.stale = g.stale[:0]

	for len(g.unread) > 0 {
		n := g.unread[len(g.unread)-1]
		g.unread[len(g.unread)-1], g.unread = nil, g.unread[:len(g.unread)-1]
		if len(n.readers) == 0 && n.state != freed {
			n.state = freed
			n.unlink()
			n.cell.forget()
		}
	}
}

// Reader is handed to a computation, and records what it reads.
type Reader struct {
	node *node
}

// cell is the typed part of a node.
type cell interface {
	// recompute runs the computation, and reports whether its result changed.
	recompute() bool
	// forget drops the cell from its owner.
	forget()
}

type state uint8

const (
	fresh state = iota
	// suspect nodes read something that may have changed; dirty ones, something that did.
	suspect
	dirty
	running
	freed
)

// node is one vertex of the graph: a table's key, an index bucket, a memo's result or a watch.
type node struct {
	graph *Graph
	cell  cell
	// reads is in the order of reading. Each edge knows the position of its twin, so unlinking takes no search.
	reads, readers []edge
	// undo takes back what the last run added to tallies.
	undo    []func()
	state   state
	isWatch bool
}

type edge struct {
	node *node
	twin int
}

func (r Reader) read(source *node) {
	n := r.node
	if last := len(source.readers) - 1; last >= 0 && source.readers[last].node == n {
		return
	}
	n.reads = append(n.reads, edge{source, len(source.readers)})
	source.readers = append(source.readers, edge{n, len(n.reads) - 1})
}

// unlink forgets what the node read and tallied.
func (n *node) unlink() {
	for i := range n.reads {
		source, position := n.reads[i].node, n.reads[i].twin
		last := len(source.readers) - 1
		moved := source.readers[last]
		source.readers[position] = moved
		moved.node.reads[moved.twin].twin = position
		source.readers[last], source.readers = edge{}, source.readers[:last]
		if last == 0 {
			n.graph.unread = append(n.graph.unread, source)
		}
	}
	clear(n.reads)
	n.reads = n.reads[:0]
	for _, undo := range n.undo {
		undo()
	}
	n.undo = nil
}

func (n *node) markReaders(as state) {
	for _, e := range n.readers {
		reader := e.node
		was := reader.state
		reader.state = max(was, as)
		if was == fresh {
			if reader.isWatch {
				n.graph.stale = append(n.graph.stale, reader)
			}
			reader.markReaders(suspect)
		}
	}
}

// refresh reruns the node if anything that it read has changed. It looks at its reads in their order,
// and no further than the first change, since the later ones may no longer be wanted.
func (n *node) refresh() {
	for i := 0; n.state == suspect && i < len(n.reads); i++ {
		n.reads[i].node.refresh()
	}
	switch n.state {
	case suspect:
		n.state = fresh
	case dirty:
		n.state = running
		n.unlink()
		changed := n.cell.recompute()
		n.state = fresh
		if changed {
			n.markReaders(dirty)
		}
	case running:
		panic("incremental: a memo depends on itself")
	case fresh, freed:
	}
}

// Failure is a panic in a computation. It stands in for the result until an input changes, so a fault
// stops only the watches that depend on it, and is not retried in a loop.
type Failure struct {
	Value any
	Stack []byte
}

func (f *Failure) String() string { return fmt.Sprintf("computation failed: %v", f.Value) }

func attempt[V any](compute func() V) (value V, failure *Failure) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case *Failure:
			failure = recovered
		default:
			failure = &Failure{Value: recovered, Stack: debug.Stack()}
		}
	}()
	return compute(), nil
}
