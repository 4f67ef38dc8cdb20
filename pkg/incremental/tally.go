package incremental

// Tally collects what computations note on the side, such as the problems that they find.
// A note lasts until the computation that made it is rerun or freed.
type Tally[T comparable] struct {
	counts map[T]int
	// before says, of each note whose count has moved since the last drain, whether it was present then.
	before map[T]bool
}

// NewTally makes a tally.
func NewTally[T comparable]() *Tally[T] {
	return &Tally[T]{counts: map[T]int{}, before: map[T]bool{}}
}

// Add makes a note.
func (t *Tally[T]) Add(r Reader, note T) {
	t.move(note, 1)
	r.node.undo = append(r.node.undo, func() { t.move(note, -1) })
}

func (t *Tally[T]) move(note T, by int) {
	if _, moved := t.before[note]; !moved {
		t.before[note] = t.counts[note] > 0
	}
	if t.counts[note] += by; t.counts[note] == 0 {
		delete(t.counts, note)
	}
}

// Drain reports each note that has come or gone since the last call.
func (t *Tally[T]) Drain(report func(note T, present bool)) {
	for note, was := range t.before {
		if present := t.counts[note] > 0; present != was {
			report(note, present)
		}
	}
	if len(t.before) > 0 {
		t.before = map[T]bool{}
	}
}
