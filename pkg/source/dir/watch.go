package dir

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"fairlead/pkg/source"
)

// watch is one call of [Source.Watch].
type watch struct {
	filters []filter
	mailbox *source.Mailbox
}

type filter struct {
	source.Selection
	labels labels.Selector
}

func newWatch(selections []source.Selection) (*watch, error) {
	w := &watch{mailbox: source.NewMailbox()}
	for _, selection := range selections {
		selector, err := labels.Parse(selection.Labels)
		if err != nil {
			return nil, fmt.Errorf("watch %s: %w", selection.Kind.Resource, err)
		}
		w.filters = append(w.filters, filter{selection, selector})
	}
	return w, nil
}

func (w *watch) selects(c source.Change) bool {
	return c.Object != nil && slices.ContainsFunc(w.filters, func(f filter) bool {
		return f.Kind.Name == c.Ref.Kind &&
			(f.Namespace == "" || f.Namespace == c.Ref.Namespace) &&
			(f.Name == "" || f.Name == c.Ref.Name) &&
			f.labels.Matches(labels.Set(c.Object.GetLabels()))
	})
}

// transition is one object before and after a change.
type transition struct{ before, after source.Change }

// notify delivers what the watch selects. An object that stops being selected is, to the watch, gone.
func (w *watch) notify(transitions []transition) {
	var changes []source.Change
	for _, t := range transitions {
		if w.selects(t.after) {
			changes = append(changes, t.after)
		} else if w.selects(t.before) {
			changes = append(changes, source.Change{Ref: t.before.Ref})
		}
	}
	w.mailbox.Put(changes...)
}
