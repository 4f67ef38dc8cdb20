package manager

import (
	"fmt"
	"slices"
	"strings"
)

// ParseControllers returns which of the known controllers a list such as "*,-status" turns on.
// "*" is all of them, "name" is one, and "-name" turns one off wherever in the list it stands.
func ParseControllers(list string, known []string) (map[string]bool, error) {
	enabled := map[string]bool{}
	var disabled []string
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		name, off := strings.CutPrefix(item, "-")
		switch {
		case item == "":
		case item == "*":
			for _, name := range known {
				enabled[name] = true
			}
		case !slices.Contains(known, name):
			return nil, fmt.Errorf("unknown controller %q: the controllers are %s", name, strings.Join(known, ", "))
		case off:
			disabled = append(disabled, name)
		default:
			enabled[name] = true
		}
	}
	for _, name := range disabled {
		delete(enabled, name)
	}
	return enabled, nil
}
