package ingress

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	networking "k8s.io/api/networking/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/validation"
)

// pathSettings holds the annotations that say how paths are matched and rewritten.
type pathSettings struct {
	useRegex                       bool
	rewriteTarget, forwardedPrefix string
}

var (
	// targetForm is a path in printable ASCII, with captures but with no other variable and no query.
	targetForm   = regexp.MustCompile(`^(/|\$[1-9])(\$[1-9]|[^$?#\\[:^graph:]])*$`)
	capture      = regexp.MustCompile(`\$[1-9]`)
	literalStart = regexp.MustCompile(`^[\w/~-]{0,200}`)
	// plainPath can stand in the attribute of a cookie.
	plainPath = regexp.MustCompile(`^/[\w/.~-]*$`)
)

func (r *reader) pathSettings() pathSettings {
	s := pathSettings{useRegex: r.flag("use-regex").Value, rewriteTarget: r.raw("rewrite-target")}
	if s.rewriteTarget == "" {
		return s
	}
	if !targetForm.MatchString(s.rewriteTarget) || len(s.rewriteTarget) > maxValueBytes {
		// Without the rewrite, clients would reach paths of the backend that were never published.
		r.note("rewrite-target", Refused, "must be a path with no query, and no variables but $1 to $9")
		s.rewriteTarget = ""
	}
	s.forwardedPrefix = r.literal("x-forwarded-prefix")
	return s
}

// path is one rule in its place among those of a host.
type path struct {
	member
	rule
	match model.TextMatch
	// length decides precedence.
	length int
	// unmatchable says that match only approximates a rule which cannot be served.
	unmatchable bool
	// variant is the canary's rule, if variant.spec is set.
	variant struct {
		member
		rule
	}
}

// rewrites reports whether the path is replaced. That makes regular expressions of all the host's paths.
func (s *spec) rewrites(r rule) bool { return s.rewriteTarget != "" && s.rewriteTarget != r.path }

// paths returns a site's rules in the order in which they are tried.
func (b *builder) paths(s *site) []*path {
	var paths []*path
	for _, m := range s.mains {
		for _, r := range m.rules.Items() {
			if r.host == s.host {
				paths = append(paths, &path{member: m, rule: r})
			}
		}
	}
	asRegex := slices.ContainsFunc(paths, func(p *path) bool { return p.useRegex || p.rewrites(p.rule) })
	for _, p := range paths {
		if asRegex {
			b.matchRegex(p)
		} else {
			p.matchText()
		}
	}
	tie := []model.Comparison{model.Exact, model.Segments, model.Prefix, model.Regex}
	slices.SortStableFunc(paths, func(a, b *path) int {
		return cmp.Or(b.length-a.length, slices.Index(tie, a.match.By)-slices.Index(tie, b.match.By))
	})
	owners := map[model.TextMatch]*path{}
	paths = slices.DeleteFunc(paths, func(p *path) bool {
		owner, taken := owners[p.match]
		if taken {
			b.warn(b.r, p.Ref, p.field, "has no effect, as %s already routes this path of %s", owner.Ref, s.host)
		} else {
			owners[p.match] = p
		}
		return taken
	})
	b.pairCanaries(s, paths)
	return paths
}

func (p *path) matchText() {
	text, by := p.path, model.Exact
	switch {
	case p.pathType == networking.PathTypeExact:
	case p.pathType == networking.PathTypePrefix:
		by = model.Segments
	case p.class.nginxDefaults:
		text, by = cmp.Or(text, "/"), model.Prefix
	case text == "" || text == "*":
		text, by = "", model.Segments
	case strings.HasSuffix(text, "/*") || strings.HasSuffix(text, ".*"):
		text, by = text[:len(text)-2], model.Segments
	}
	if by == model.Segments {
		text = strings.TrimRight(text, "/")
		switch {
		case text == "":
			text, by = "/", model.Prefix
		case len(text) < 2 || strings.ContainsAny(text, "?#"):
			by = model.Exact // No request has such a path, and Envoy refuses it as a prefix.
		}
	}
	p.match, p.length = model.TextMatch{By: by, Text: text}, len(text)
}

// anchored matches as nginx does: from the start of the path, in any case, with anything after it.
func anchored(expression string) string { return "(?i)^(?:" + expression + ").*" }

func (b *builder) matchRegex(p *path) {
	text := cmp.Or(p.path, "/")
	p.match, p.length = model.TextMatch{By: model.Regex, Text: anchored(text)}, len(text)
	// Taken alone too, so that its brackets cannot pair up with ours.
	err := cmp.Or(validation.RegexFault(text), validation.RegexFault(p.match.Text))
	if err == nil {
		return
	}
	b.warn(b.r, p.Ref, p.field+".path", "answers 503, since this host's paths are regular expressions: %v", err)
	// What the rule would have taken starts with its literal part, and must not fall through to a shorter rule.
	literal := literalStart.FindString(text)
	p.match.Text, p.unmatchable = anchored(literal)+"$", true
}

// rewrite replaces the whole path, as nginx does.
func (p *path) rewrite() model.Rewrite {
	if p.match.By != model.Regex || !p.rewrites(p.rule) {
		return model.Rewrite{}
	}
	groups := regexp.MustCompile(p.match.Text).NumSubexp()
	return model.Rewrite{Pattern: p.match.Text, Replacement: cmp.Or(capture.ReplaceAllStringFunc(p.rewriteTarget, func(used string) string {
		if n := int(used[1] - '0'); n <= groups {
			return fmt.Sprintf(`\%d`, n)
		}
		return ""
	}), "/")}
}
