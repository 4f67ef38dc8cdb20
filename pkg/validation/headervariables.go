package validation

import (
	"regexp"
	"strings"
)

// variableSyntax matches "%NAME(arguments):length%" at the start of a text. Arguments and length are optional.
var variableSyntax = regexp.MustCompile(`^%([A-Z0-9_]+)(?:\(([^)]*)\))?(:[0-9]{1,18})?%`)

// celAttribute is the part of CEL that can be checked without its compiler: a path such as request.headers['a'].
const celAttribute = `(request|response|connection|upstream|source|destination|xds|metadata|filter_state)` +
	`(\['[^'\\]*'\]|\.([a-z]+(_[a-z0-9]+)+|address|code|duration|flags|headers|host|id|method|mtls|node|path|port|` +
	`protocol|query|referer|scheme|size|time|trailers|useragent))*`

// variableForm says what may follow the names of some of Envoy's variables.
type variableForm struct {
	// arguments matches all that may stand in the parentheses. If it matches no text, they may be left out.
	arguments string
	names     string
}

// variableForms describes the variables that Envoy substitutes in header values. A name may have alternatives in braces.
var variableForms = []variableForm{
	{names: `
		ACCESS_LOG_TYPE BYTES_{RECEIVED,RETRANSMITTED,SENT} CONNECTION_{ID,TERMINATION_DETAILS} CUSTOM_FLAGS DURATION
		FILTER_CHAIN_NAME GRPC_STATUS_NUMBER HOSTNAME LISTENER_NAME LOCAL_REPLY_BODY PROTOCOL ROUNDTRIP_DURATION
		ROUTE_{NAME,RESOLUTION_COUNT,RESOLUTION_TIME_US} {SPAN,STREAM,TRACE,UNIQUE}_ID TLS_{JA3,JA4}_FINGERPRINT
		VIRTUAL_CLUSTER_NAME {REQUEST,RESPONSE}_{DURATION,TX_DURATION,HEADERS_BYTES}
		RESPONSE_{CODE,FLAGS,FLAGS_LONG,TRAILERS_BYTES}
		{DOWN,UP}STREAM_{HEADER,DECOMPRESSED_HEADER,WIRE}_BYTES_{RECEIVED,SENT}
		{DOWN,UP}STREAM_{DETECTED_CLOSE_TYPE,LOCAL_CLOSE_REASON,TRANSPORT_FAILURE_REASON}
		{DOWN,UP}STREAM_{LOCAL,REMOTE}_{ADDRESS,PORT} {DOWN,UP}STREAM_TLS_{CIPHER,GROUP,SESSION_ID,VERSION}
		{DOWN,UP}STREAM_{LOCAL,PEER}_{DNS,IP,URI}_SAN {DOWN,UP}STREAM_PEER_{CERT,ISSUER,SUBJECT}
		DOWNSTREAM_{CX_RTT,HANDSHAKE_DURATION,LOCAL_SUBJECT} DOWNSTREAM_DIRECT_{LOCAL,REMOTE}_{ADDRESS,PORT}
		{DOWNSTREAM_LOCAL,DOWNSTREAM_DIRECT_LOCAL,UPSTREAM_REMOTE}_ADDRESS_ENDPOINT_ID
		DOWNSTREAM_{LOCAL,PEER}_{EMAIL,OTHERNAME}_SAN DOWNSTREAM_PEER_{FINGERPRINT,CHAIN_FINGERPRINTS}_{1,256}
		DOWNSTREAM_PEER_{SERIAL,CHAIN_SERIALS,ISSUER_SERIAL,ISSUER_FINGERPRINT_256}
		UPSTREAM_{CLUSTER,CLUSTER_RAW,HOST,PROTOCOL,REQUEST_ATTEMPT_COUNT,SERVER_NAME}
		UPSTREAM_CONNECTION_{ID,IDS_ATTEMPTED,POOL_READY_DURATION}
		UPSTREAM_{HOST_NAME,HOSTS_ATTEMPTED,HOST_NAMES_ATTEMPTED}{,_WITHOUT_PORT}`},
	{names: `{DOWNSTREAM,DOWNSTREAM_DIRECT,UPSTREAM}_{LOCAL,REMOTE}_ADDRESS_WITHOUT_PORT`, arguments: `\d*`},
	// A time format may hold anything but %n, the line break.
	{names: `{START,EMIT}_TIME{,_LOCAL} {DOWN,UP}STREAM_PEER_CERT_V_{START,END}`, arguments: `([^%]|%+[-_^#*\d]*(E[*\d]*|O)?[^-_^#*\dEOn%])*`},
	{names: `REQ RESP TRAILER STREAM_INFO_REQ REQUEST_HEADER RESPONSE_{HEADER,TRAILER}`, arguments: `:?[-\w!#$%&'*+.^|~]+(\?:?[-\w!#$%&'*+.^|~]+)?`},
	{names: `{,UPSTREAM_}FILTER_STATE`, arguments: `[^:]+(:PLAIN|:TYPED|:FIELD:[^:]+)?`},
	{names: `PER_REQUEST_STATE`, arguments: `[^:]+`},
	{names: `DYNAMIC_METADATA ENVIRONMENT QUERY_PARAM`, arguments: `.+`},
	{names: `{CLUSTER,UPSTREAM}_METADATA`, arguments: `.+`},
	{names: `METADATA`, arguments: `(DYNAMIC|CLUSTER|ROUTE|UPSTREAM_HOST|LISTENER|LISTENER_FILTER_CHAIN|VIRTUAL_HOST)(:.*)?`},
	{names: `PATH`, arguments: `((WQ|NQ)(:(ORIG|PATH|ORIG_OR_PATH))?)?`},
	{names: `QUERY_PARAMS`, arguments: `(ORIG|DECODED)?`},
	{names: `COMMON_DURATION`, arguments: `[^:]+:[^:]+(:[mun]s)?`},
	{names: `GRPC_STATUS`, arguments: `(CAMEL_STRING|SNAKE_STRING|NUMBER)?`},
	{names: `REQUESTED_SERVER_NAME`, arguments: `((SNI_ONLY|SNI_FIRST|HOST_FIRST)(:(ORIG|HOST|ORIG_OR_HOST))?)?`},
	{names: `RESPONSE_CODE_DETAILS`, arguments: `(ALLOW_WHITESPACES)?`},
	{names: `CEL TYPED_CEL`, arguments: celAttribute},
}

// variables maps each name to the arguments that it takes.
var variables = func() map[string]*regexp.Regexp {
	byName := map[string]*regexp.Regexp{}
	for _, form := range variableForms {
		arguments := regexp.MustCompile("^(?:" + form.arguments + ")$")
		for pattern := range strings.FieldsSeq(form.names) {
			for _, name := range expandBraces(pattern) {
				byName[name] = arguments
			}
		}
	}
	return byName
}()

// expandBraces turns "A{B,C}" into "AB" and "AC".
func expandBraces(pattern string) []string {
	before, rest, found := strings.Cut(pattern, "{")
	if !found {
		return []string{pattern}
	}
	alternatives, after, _ := strings.Cut(rest, "}")
	var names []string
	for alternative := range strings.SplitSeq(alternatives, ",") {
		names = append(names, expandBraces(before+alternative+after)...)
	}
	return names
}

// checkHeaderVariables reads a value as Envoy's formatter does, which refuses a whole route table for one unknown name.
func checkHeaderVariables(f *field, value string) {
	for start := strings.IndexByte(value, '%'); start >= 0; start = strings.IndexByte(value, '%') {
		value = value[start:]
		if rest, escaped := strings.CutPrefix(value, "%%"); escaped {
			value = rest
			continue
		}
		match := variableSyntax.FindStringSubmatch(value)
		if match == nil {
			f.errorf("%% must begin a variable such as %%HOSTNAME%%: write %%%% for a percent sign")
			return
		}
		whole, name, arguments, length := match[0], match[1], match[2], match[3]
		switch takes, known := variables[name]; {
		case !known:
			f.errorf("%s is not one of Envoy's variables: write %%%% for a percent sign", whole)
		case !takes.MatchString(arguments):
			f.errorf("%s has missing or unsupported arguments", whole)
		case length != "":
			f.errorf("%s has a length, which Istio's syntax lacks", whole)
		}
		value = value[len(whole):]
	}
}
