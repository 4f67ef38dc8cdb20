package validation

import (
	"regexp"
	"slices"
	"strings"
)

// cipherSuites are those of BoringSSL for TLS 1.2 and below that need no pre-shared key.
var cipherSuites = strings.Fields(`
	ECDHE-ECDSA-AES128-GCM-SHA256 ECDHE-ECDSA-AES256-GCM-SHA384 ECDHE-ECDSA-CHACHA20-POLY1305
	ECDHE-RSA-AES128-GCM-SHA256 ECDHE-RSA-AES256-GCM-SHA384 ECDHE-RSA-CHACHA20-POLY1305
	ECDHE-ECDSA-AES128-SHA ECDHE-ECDSA-AES256-SHA ECDHE-RSA-AES128-SHA ECDHE-RSA-AES256-SHA
	AES128-GCM-SHA256 AES256-GCM-SHA384 AES128-SHA AES256-SHA DES-CBC3-SHA`)

// cipherFamilies are BoringSSL's names for several suites at once.
var cipherFamilies = map[string]*regexp.Regexp{
	"ALL":      regexp.MustCompile(``),
	"AES":      regexp.MustCompile(`AES`),
	"AES128":   regexp.MustCompile(`AES128`),
	"AES256":   regexp.MustCompile(`AES256`),
	"AESGCM":   regexp.MustCompile(`GCM`),
	"CHACHA20": regexp.MustCompile(`CHACHA20`),
	"3DES":     regexp.MustCompile(`DES`),
	"SHA":      regexp.MustCompile(`SHA$`),
	"SHA1":     regexp.MustCompile(`SHA$`),
	"ECDHE":    regexp.MustCompile(`^ECDHE`),
	"ECDSA":    regexp.MustCompile(`ECDSA`),
	"RSA":      regexp.MustCompile(`^(AES|DES)`),
	"kRSA":     regexp.MustCompile(`^(AES|DES)`),
	"aRSA":     regexp.MustCompile(`^(AES|DES)|RSA`),
	"PSK":      regexp.MustCompile(`PSK`),
}

// UsableCipherSuites returns the entries of a valid server's cipherSuites that may be sent to Envoy.
// As in Istio, unknown and repeated names are left out with a warning, and do not make the server invalid.
func UsableCipherSuites(entries []string) []string {
	var usable []string
	seen := map[string]bool{}
	for _, entry := range entries {
		if isUsableCipherEntry(entry) && !seen[entry] {
			usable, seen[entry] = append(usable, entry), true
		}
	}
	return usable
}

func isUsableCipherEntry(entry string) bool {
	return entry == "ALL" || slices.Contains(cipherSuites, entry) || entry != "" && strings.ContainsAny(entry[:1], "!-+[@")
}

// checkCipherSuites evaluates the list as BoringSSL does, which refuses unknown names and an empty result.
func checkCipherSuites(f *field, entries []string) {
	enabled, banned := map[string]bool{}, map[string]bool{}
	seen := map[string]bool{}
	hasGroup := false
	for f, entry := range items(f, entries) {
		if !isUsableCipherEntry(entry) || seen[entry] {
			f.warnf("%q is unknown or repeated, and has no effect", entry)
			continue
		}
		seen[entry] = true
		operator, names := parseCipherEntry(entry)
		if hasGroup && operator != "" {
			f.errorf("%q cannot follow a group in brackets", entry)
		}
		hasGroup = hasGroup || entry[0] == '['
		for _, name := range names {
			family := cipherFamilies[name]
			if family == nil && !slices.Contains(cipherSuites, name) {
				f.errorf("%q is not a cipher suite that Envoy knows", name)
			}
			for _, suite := range cipherSuites {
				switch named := suite == name || family != nil && family.MatchString(suite); {
				case !named, operator == "+":
				case operator != "":
					enabled[suite], banned[suite] = false, banned[suite] || operator == "!"
				case !strings.HasPrefix(suite, "DES") || strings.Contains(name, "DES"): // Wider families leave 3DES out.
					enabled[suite] = !banned[suite]
				}
			}
		}
	}
	if len(seen) > 0 && !slices.ContainsFunc(cipherSuites, func(suite string) bool { return enabled[suite] }) {
		f.errorf("leaves no cipher suite enabled")
	}
}

// parseCipherEntry reads "NAME", "[NAME|NAME]", or a name after "!" (ban), "-" (remove) or "+" (move last).
func parseCipherEntry(entry string) (operator string, names []string) {
	switch {
	case entry == "@STRENGTH":
		return "+", nil
	case strings.ContainsAny(entry[:1], "!-+"):
		return entry[:1], []string{entry[1:]}
	case entry[0] == '[' && strings.HasSuffix(entry, "]"):
		return "", strings.Split(entry[1:len(entry)-1], "|")
	}
	return "", []string{entry}
}
