package incremental

// Memo is a pure function of its key and of what it reads. Equal results stop a change from spreading.
type Memo[K, V comparable] struct {
	graph   *Graph
	compute func(Reader, K) V
	results map[K]*result[K, V]
}

// NewMemo makes a memo.
func NewMemo[K, V comparable](graph *Graph, compute func(Reader, K) V) *Memo[K, V] {
	return &Memo[K, V]{graph: graph, compute: compute, results: map[K]*result[K, V]{}}
}

// Get returns the current result for a key.
func (m *Memo[K, V]) Get(r Reader, key K) V {
	found := m.results[key]
	if found == nil {
		found = &result[K, V]{memo: m, key: key}
		found.node = node{graph: m.graph, cell: found, state: dirty}
		m.results[key] = found
		m.graph.stats.Results++
	}
	found.refresh()
	r.read(&found.node)
	if found.failure != nil {
		panic(found.failure)
	}
	return found.value
}

type result[K, V comparable] struct {
	node
	memo    *Memo[K, V]
	key     K
	value   V
	failure *Failure
}

func (c *result[K, V]) recompute() bool {
	c.graph.stats.Runs++
	value, failure := attempt(func() V { return c.memo.compute(Reader{&c.node}, c.key) })
	changed := value != c.value || failure != c.failure
	c.value, c.failure = value, failure
	return changed
}

func (c *result[K, V]) forget() {
	delete(c.memo.results, c.key)
	c.graph.stats.Results--
}

// Watch is a computation that the graph keeps current.
type Watch struct {
	node
	run func(Reader)
}

// NewWatch computes a value now, and again in each [Graph.Settle] after something that it read has changed.
// It passes each new value or failure to deliver.
func NewWatch[V comparable](graph *Graph, compute func(Reader) V, deliver func(V, *Failure)) *Watch {
	var last V
	delivered := false
	w := &Watch{run: func(r Reader) {
		value, failure := attempt(func() V { return compute(r) })
		if !delivered || value != last || failure != nil {
			last, delivered = value, failure == nil
			deliver(value, failure)
		}
	}}
	w.node = node{graph: graph, cell: w, state: dirty, isWatch: true}
	w.refresh()
	return w
}

// Invalidate has the watch rerun in the next [Graph.Settle], for a change that the graph cannot see.
func (w *Watch) Invalidate() {
	if w.state == fresh {
		w.graph.stale = append(w.graph.stale, &w.node)
	}
	if w.state != freed {
		w.state = dirty
	}
}

// Stop ends the watch. The next [Graph.Settle] frees what only it read.
func (w *Watch) Stop() {
	w.state = freed
	w.unlink()
}

func (w *Watch) recompute() bool {
	w.run(Reader{&w.node})
	return false
}

func (w *Watch) forget() {}
