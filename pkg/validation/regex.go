package validation

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxRegexLength is Istio's limit.
	maxRegexLength = 1024
	// maxRegexProgram is the runtime setting re2.max_program_size.error_level in a proxy's bootstrap.
	maxRegexProgram = 32768
	// anyCharacter is the number of instructions for the byte sequences of all UTF-8.
	anyCharacter = 10
)

// checkRegex checks an expression that Envoy compiles with RE2, whose syntax Go's parser all but shares.
func checkRegex(f *field, expression string) {
	if expression == "" || len(expression) > maxRegexLength {
		checkNotEmpty(f, expression)
		checkSize(f, expression, maxRegexLength)
		return
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err == nil && !isASCII(expression) {
		// Envoy reads the expression a byte at a time, which can turn a range around.
		_, err = syntax.Parse(bytesAsRunes(expression), syntax.Perl)
	}
	if err != nil {
		f.errorf("is not an RE2 expression: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
		return
	}
	if escape := escapeUnknownToEnvoy(expression); escape != "" {
		f.errorf("Envoy does not accept %s", escape)
	}
	if size := programSize(parsed); size > maxRegexProgram {
		f.errorf("compiles to about %d instructions, and Envoy's limit is %d: use smaller repeat counts", size, maxRegexProgram)
	}
}

// RegexFault returns why Envoy would refuse an expression, or nil.
func RegexFault(expression string) error {
	f := &field{report: &report{}}
	if checkRegex(f, expression); len(f.report.problems) > 0 {
		return errors.New(f.report.problems[0].Message)
	}
	return nil
}

func isASCII(text string) bool {
	return utf8.RuneCountInString(text) == len(text)
}

func bytesAsRunes(text string) string {
	runes := make([]rune, len(text))
	for i := range len(text) {
		runes[i] = rune(text[i])
	}
	return string(runes)
}

// regexEscape finds each escape, with groups for a Unicode class (long and short) and a character code (hex and octal).
var regexEscape = regexp.MustCompile(`(?s)\\(?:Q.*?(?:\\E|$)|[pP]\{\^?(.*?)\}|[pP](.)|x\{(\w+)\}|([0-7]{3})|.)`)

// escapeUnknownToEnvoy finds what only Go accepts: loosely spelt Unicode classes, and codes beyond one byte.
func escapeUnknownToEnvoy(expression string) string {
	exceedsByte := func(digits string, base int) bool {
		_, err := strconv.ParseUint(digits, base, 8)
		return digits != "" && err != nil
	}
	for _, match := range regexEscape.FindAllStringSubmatch(expression, -1) {
		class := match[1] + match[2]
		if class != "" && !isRE2Class(class) || exceedsByte(match[3], 16) || exceedsByte(match[4], 8) {
			return match[0]
		}
	}
	return ""
}

func isRE2Class(name string) bool {
	return name == "Any" || unicode.Scripts[name] != nil || unicode.Categories[name] != nil && name != "Cn" && name != "LC"
}

// programSize estimates RE2's count of instructions from above. It assumes the UTF-8 mode of older
// Envoys, in which classes are larger. The parser bounds nested repeats, so nothing overflows.
func programSize(re *syntax.Regexp) int {
	const overhead = 5
	return overhead + instructions(re)
}

func instructions(re *syntax.Regexp) int {
	size := 0
	for _, sub := range re.Sub {
		size += instructions(sub)
	}
	switch re.Op {
	case syntax.OpLiteral:
		for _, r := range re.Rune {
			size += len(string(r))
			for other := unicode.SimpleFold(r); re.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
				size += len(string(other))
			}
		}
		return size
	case syntax.OpCharClass:
		return classInstructions(re.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return anyCharacter
	case syntax.OpConcat:
		return size
	case syntax.OpAlternate:
		return size + len(re.Sub)
	case syntax.OpRepeat:
		if re.Min == re.Max {
			return size*re.Min + 1
		}
		return (size + 2) * max(re.Min, re.Max, 1)
	default:
		return size + 2
	}
}

// classInstructions takes pairs of first and last characters.
func classInstructions(bounds []rune) int {
	// In the hundreds of ranges of a class such as \pL, most share their leading bytes with another.
	const unshared = 16
	size, multibyte := 0, 0
	for i := 1; i < len(bounds); i += 2 {
		switch {
		case bounds[i] < utf8.RuneSelf:
			size++
		case multibyte < unshared:
			size, multibyte = size+anyCharacter, multibyte+1
		default:
			size += 2
		}
	}
	return size
}
