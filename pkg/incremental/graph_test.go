package incremental

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const keys, buckets, results = 6, 3, 3

type row struct{ key, value int }

// inputs is what a program runs on: the graph, or plain recursion.
type inputs struct {
	row    func(key int) *row
	bucket func(key int) []*row
	memo   func(id int) int
	note   func(note int)
}

type step struct{ op, operand int }

// run interprets the program of a memo. What it reads next depends on what it has read, and it calls only lower memos.
func run(id int, program []step, in inputs) (sum int) {
	for _, s := range program {
		switch at := s.operand + sum; {
		case s.op < 2:
			if found := in.row(at % keys); found != nil {
				sum += 1 + found.value
			}
		case s.op == 2:
			for i, found := range in.bucket(at % buckets) {
				sum += (i + 1) * found.key
			}
		case s.op < 7 && id > 0:
			sum += in.memo(at % id)
		case s.op == 7:
			in.note(at % 4)
		case s.op == 8 && at%4 == 3:
			panic("unlucky")
		}
	}
	return sum % results
}

// oracle computes everything from nothing.
type oracle struct {
	programs [][]step
	rows     map[int]*row
	// traces has, for each memo that is needed, all that it read.
	traces map[int]string
	notes  map[int]bool
}

const failed = -1

func (o *oracle) evaluate(id int) (result int) {
	var trace strings.Builder
	defer func() {
		if o.traces[id] = trace.String(); recover() != nil {
			result = failed
		}
	}()
	return run(id, o.programs[id], inputs{
		row: func(key int) *row {
			fmt.Fprint(&trace, "row ", key, o.rows[key])
			return o.rows[key]
		},
		bucket: func(key int) (found []*row) {
			fmt.Fprint(&trace, "bucket ", key)
			for _, k := range slices.Sorted(maps.Keys(o.rows)) {
				if slices.Contains(bucketsOf(o.rows[k]), key) {
					found = append(found, o.rows[k])
					fmt.Fprint(&trace, o.rows[k])
				}
			}
			return found
		},
		memo: func(other int) int {
			value := o.evaluate(other)
			if fmt.Fprint(&trace, "memo ", other, value); value == failed {
				trace.WriteString(o.traces[other]) // A failure that happens anew is a new one.
				panic("failed")
			}
			return value
		},
		note: func(note int) { o.notes[note] = true },
	})
}

// bucketsOf may name one bucket twice.
func bucketsOf(r *row) []int { return []int{r.value % buckets, (r.key + r.value) % buckets} }

type watcher struct {
	*Watch
	id, value int
}

func TestGraphAgreesWithRecomputationAndDoesNoNeedlessWork(t *testing.T) {
	steps := rapid.Custom(func(t *rapid.T) step {
		return step{rapid.IntRange(0, 8).Draw(t, "op"), rapid.IntRange(0, 7).Draw(t, "operand")}
	})
	rapid.Check(t, func(t *rapid.T) {
		o := &oracle{programs: rapid.SliceOfN(rapid.SliceOfN(steps, 2, 8), 4, 10).Draw(t, "programs"), rows: map[int]*row{}}
		var graph Graph
		table := NewTable[int](&graph, Equal[row])
		index := NewIndex(table, func(a, b *row) int { return cmp.Compare(a.key, b.key) }, bucketsOf)
		tally, notes, ran := NewTally[int](), map[int]bool{}, map[int]int{}
		var memo *Memo[int, int]
		memo = NewMemo(&graph, func(r Reader, id int) int {
			ran[id]++
			return run(id, o.programs[id], inputs{
				row:    func(key int) *row { return table.Get(r, key) },
				bucket: func(key int) []*row { return index.Get(r, key) },
				memo:   func(other int) int { return memo.Get(r, other) },
				note:   func(note int) { tally.Add(r, note) },
			})
		})

		var watchers []*watcher
		// In a batch, a row may change and change back, which reruns its readers.
		batch := false
		set := func(t *rapid.T) {
			key := rapid.IntRange(0, keys-1).Draw(t, "key")
			if o.rows[key] = (&row{key, rapid.IntRange(0, 4).Draw(t, "value")}); o.rows[key].value == 4 {
				delete(o.rows, key)
			}
			table.Set(key, o.rows[key])
		}
		withWatcher := func(act func(t *rapid.T, i int)) func(*rapid.T) {
			return func(t *rapid.T) {
				if i := rapid.IntRange(0, 3).Draw(t, "watcher"); i < len(watchers) {
					act(t, i)
				}
			}
		}
		settle := func(t *rapid.T) {
			graph.Settle()
			tally.Drain(func(note int, present bool) {
				if notes[note] == present {
					t.Fatalf("note %d was reported although it has not changed", note)
				}
				if notes[note] = true; !present {
					delete(notes, note)
				}
			})
			before := o.traces
			o.traces, o.notes = map[int]string{}, map[int]bool{}
			for _, w := range watchers {
				if want := o.evaluate(w.id); w.value != want {
					t.Fatalf("memo %d is %d, want %d", w.id, w.value, want)
				}
			}
			for id, count := range ran {
				old, known := before[id]
				if current, needed := o.traces[id]; count > 1 || !needed || known && old == current && !batch {
					t.Fatalf("memo %d ran %d times; needed: %t; it read %q, and before that %q", id, count, needed, current, old)
				}
			}
			if graph.Stats().Results != len(o.traces) || !maps.Equal(notes, o.notes) {
				t.Fatalf("%d results and the notes %v are held, want %d and %v", graph.Stats().Results, notes, len(o.traces), o.notes)
			}
			clear(ran)
			batch = false
		}

		t.Repeat(map[string]func(*rapid.T){
			"":    settle,
			"set": set,
			"batch": func(t *rapid.T) {
				for batch = true; rapid.IntRange(0, 3).Draw(t, "more") > 0; {
					set(t)
				}
			},
			"watch": func(t *rapid.T) {
				w := &watcher{id: len(o.programs) - 1 - rapid.IntRange(0, len(o.programs)-1).Draw(t, "memo"), value: results}
				w.Watch = NewWatch(&graph, func(r Reader) int { return memo.Get(r, w.id) }, func(value int, failure *Failure) {
					if failure != nil {
						value = failed
					} else if value == w.value {
						t.Errorf("the value %d was delivered twice", value)
					}
					w.value = value
				})
				watchers = append(watchers, w)
			},
			"retarget": withWatcher(func(_ *rapid.T, i int) {
				w := watchers[i]
				w.id = (w.id + 1) % len(o.programs)
				w.Invalidate()
			}),
			"stop while stale": withWatcher(func(t *rapid.T, i int) {
				set(t)
				watchers[i].Stop()
				watchers[i].Invalidate()
				watchers = slices.Delete(watchers, i, i+1)
			}),
		})

		for _, w := range watchers {
			w.Stop()
		}
		for key := range keys {
			table.Set(key, nil)
		}
		watchers = nil
		settle(t)
		if left := len(table.keys.byKey) + len(index.keys.byKey) + len(index.buckets) + len(memo.results) + len(tally.counts); left > 0 {
			t.Fatalf("%d entries were not freed", left)
		}
	})
}

func TestACycleFailsUntilItIsBroken(t *testing.T) {
	var graph Graph
	next := NewTable[int](&graph, Equal[int])
	var length *Memo[int, int]
	length = NewMemo(&graph, func(r Reader, from int) int {
		if to := next.Get(r, from); to != nil {
			return 1 + length.Get(r, *to)
		}
		return 0
	})
	next.Set(0, new(1))
	next.Set(1, new(0))
	var got string
	NewWatch(&graph, func(r Reader) int { return length.Get(r, 0) }, func(value int, failure *Failure) {
		if got = fmt.Sprint(value); failure != nil {
			got = failure.String()
		}
	})
	if !strings.Contains(got, "depends on itself") {
		t.Errorf("a cycle gave %q", got)
	}
	next.Set(1, nil)
	if graph.Settle(); got != "1" {
		t.Errorf("without the cycle, the length is %q", got)
	}
}
