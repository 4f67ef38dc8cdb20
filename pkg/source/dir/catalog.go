package dir

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// entry is all that is known under one name. A file's definition hides a stored object.
type entry struct {
	defined *definition
	written *record
	// generation counts the definitions that the name has had since it appeared.
	generation int64
	// current is what readers see.
	current source.Change
}

// catalog joins what files define with what has been written, and tells watches of each change.
type catalog struct {
	check source.Check

	mu      sync.Mutex
	entries map[model.Ref]entry
	watches map[*watch]struct{}
	// version is the last resource version given out. It starts from the clock, because the versions
	// of file objects are not stored and yet must not come round again after a restart.
	version int64
}

func newCatalog(check source.Check) *catalog {
	return &catalog{
		check: check, entries: make(map[model.Ref]entry), watches: make(map[*watch]struct{}),
		version: time.Now().UnixMicro(),
	}
}

func (c *catalog) lookup(ref model.Ref) entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[ref]
}

// written lists the names that have a record.
func (c *catalog) written() []model.Ref {
	c.mu.Lock()
	defer c.mu.Unlock()
	var refs []model.Ref
	for ref, e := range c.entries {
		if e.written != nil {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (c *catalog) nextVersion() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
	return c.version
}

func (c *catalog) subscribe(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watches[w] = struct{}{}
	if len(w.filters) == 1 && w.filters[0].Name != "" && w.filters[0].Namespace != "" {
		// There is a watch for each referenced Secret, so such a watch must not cost a scan.
		only := w.filters[0]
		w.notify([]transition{{after: c.entries[only.Kind.Ref(only.Namespace, only.Name)].current}})
		return
	}
	for _, e := range c.entries {
		if w.selects(e.current) {
			w.mailbox.Put(e.current)
		}
	}
}

func (c *catalog) unsubscribe(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.watches, w)
}

// define sets or, for nil, removes definitions in one step, and reports whether it removed any.
func (c *catalog) define(definitions map[model.Ref]*definition) (removed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var transitions []transition
	for ref, defined := range definitions {
		e := c.entries[ref]
		unchanged := sameDefinition(e.defined, defined)
		e.defined = defined
		if unchanged {
			c.entries[ref] = e
			continue
		}
		removed = removed || defined == nil
		e.generation++
		c.version++
		transitions = append(transitions, c.set(ref, e, c.version))
	}
	c.notify(transitions)
	return removed
}

// restore adds the records of an earlier process, whose last resource version is given.
func (c *catalog) restore(records map[model.Ref]*record, version int64) {
	c.mu.Lock()
	c.version = max(c.version, version)
	c.mu.Unlock()
	entries := make(map[model.Ref]entry, len(records))
	for ref, written := range records {
		entries[ref] = entry{written: written}
	}
	c.record(entries)
}

// record takes over the records of the given entries, in one step.
func (c *catalog) record(staged map[model.Ref]entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var transitions []transition
	for ref, next := range staged {
		e := c.entries[ref]
		e.written = next.written
		if sameDefinition(e.defined, next.defined) {
			// The writer has been promised this very version.
			transitions = append(transitions, transition{e.current, next.current})
			e.current = next.current
			c.entries[ref] = e
			continue
		}
		c.version++
		transitions = append(transitions, c.set(ref, e, c.version))
	}
	c.notify(transitions)
}

func (c *catalog) set(ref model.Ref, e entry, version int64) transition {
	before := e.current
	e.current = source.Change{Ref: ref, Object: e.object(version)}
	switch {
	case e.defined != nil:
		e.current.Problems = e.defined.Problems
	case e.current.Object != nil:
		e.current.Problems = slices.Concat(e.written.problems, c.check(e.current.Object, e.written.problems))
	}
	if e.defined == nil && e.written == nil {
		delete(c.entries, ref)
	} else {
		c.entries[ref] = e
	}
	return transition{before, e.current}
}

func (c *catalog) notify(transitions []transition) {
	for w := range c.watches {
		w.notify(transitions)
	}
}

// object builds what readers see, or nil. A stored object has its own version; a defined one gets the one given.
func (e *entry) object(version int64) object.Object {
	if e.defined == nil {
		if e.written == nil || e.written.overlay {
			return nil
		}
		return e.written.object
	}
	o := shallowCopy(e.defined.Object)
	o.SetUID(definedUID(e.defined.Ref))
	o.SetResourceVersion(strconv.FormatInt(version, 10))
	o.SetGeneration(e.generation)
	if e.written != nil && e.written.overlay {
		e.written.layOver(o)
	}
	return o
}
