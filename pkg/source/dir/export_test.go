package dir

import "time"

// SetRemovalGrace lets a test on a loaded machine fit two saves into one grace period. Call it before Run.
func (s *Source) SetRemovalGrace(grace time.Duration) { s.tree.grace = grace }
