package admission

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/validation"
)

// oddTexts are tried in every text field.
var oddTexts = []string{"", "a", "A_b", "*", "/", "a b", "a\nb", "a\x00", "é", "%", "a,b", "a|b", ":", strings.Repeat("x", 300)}

var (
	hosts = []string{
		"cart", "Cart", "pay", "cart.plum", "cart.plum.svc.cluster.local", "pay.fig.svc.cluster.local.", "shop.test", "SHOP.test",
		"a.shop.test", "*.shop.test", "*-a.shop.test", "*.test", "*.local", "10.240.96.10", "2001:db8::1", "*/*", "./*", "fig/*.test", "~fig/*",
	}
	addresses = []string{
		"10.240.9.1", "10.240.9.2", "10.240.96.10", "0.0.0.0", "127.0.0.1", "::", "::1", "::ffff:10.240.9.1", "fe80::1%lo",
		"10.240.9.0/16", "10.240.9.1/16", "0.0.0.0/0", "::/0", "unix://@fairlead", "localhost",
	}
	headerNames = []string{"x-a", "X-A", "host", ":authority", ":path", "content-length", "@request.auth.claims.sub", "web", "app"}
	paths       = []string{"/a", "/a/*", "*.png", "/{*}/a/{**}", "/{**}", "/a;b//", "/(", strings.Repeat("/", 1024), strings.Repeat("é", 512)}
	identities  = []string{"fig", "fig/pay", "cluster.local", "cluster.local/ns/fig/*", "*/sa/pay", "*a*", "a/b/", strings.Repeat("*", 1024), strings.Repeat("/", 1024)}
	attributes  = []string{
		"request.headers[x-a]", "request.headers[:path]", "request.headers[[]", "request.auth.claims[a][b]", "request.auth.claims[a][]",
		"request.auth.principal", "source.namespace", "remote.ip", "destination.port", "connection.sni", "experimental.envoy.filters.a[b]",
	}
	regexes = []string{".*", "(a|b)+", `\pL{20}`, `\pL{999}`, "[a-z]{999}", `\p{Letter}`, `\x{100}`, "(", "(?i)^/a$"}
)

// plausibleTexts are tried in the fields of these names. "key" stands for the keys of maps.
var plausibleTexts = map[string][]string{
	"host": hosts, "hosts": hosts, "sniHosts": hosts, "sni": hosts, "authority": hosts, "subjectAltNames": hosts,
	"address": addresses, "addresses": addresses, "bind": addresses, "destinationSubnets": addresses, "sourceSubnet": addresses,
	"notHosts": hosts, "ipBlocks": addresses, "notIpBlocks": addresses, "remoteIpBlocks": addresses, "paths": paths, "notPaths": paths,
	"principals": identities, "notPrincipals": identities, "namespaces": identities, "serviceAccounts": identities,
	"trustDomains": identities, "requestPrincipals": identities, "values": slices.Concat(identities, addresses, []string{"80", "[]"}),
	"header": headerNames, "outputPayloadToHeader": headerNames, "ports": {"0", "80", "65535"},
	"jwksUri": {"http://cart.plum.svc.cluster.local/", "https://[::1]:1/", "http://db.test:5432/a b", "https://*.test", "HTTP://u:p@A.test./?a#b", "http://[fe80::1%25lo]"},
	"key":     slices.Concat(headerNames, attributes), "remove": headerNames, "httpHeaderName": headerNames, "regex": regexes, "match": regexes,
	"value":           {"old", "5%%", "%HOSTNAME%", "%REQ(a)%", "%NOPE%", "a%20b%20"},
	"name":            {"old", "new", "web", "tls", "db"},
	"subset":          {"old", "new", "absent"},
	"protocol":        {"HTTP", "http2", "GRPC", "GRPC-Web", "HTTPS", "TLS", "TCP", "UDP", "MONGO", "HTTP_PROXY"},
	"gateways":        {"mesh", "door", "plum/door", "absent"},
	"exportTo":        {".", "~", "fig", "plum"},
	"retryOn":         {"5xx", "503", "100,reset", "retriable-status-codes", "cancelled,retriable-headers"},
	"scheme":          {"http", "https"},
	"grpcStatus":      {"OK", "UNAVAILABLE"},
	"allowMethods":    {"GET"},
	"credentialName":  {"shop", "absent"},
	"credentialNames": {"shop", "absent"},
	"cipherSuites":    {"ALL", "AES128-SHA", "RC4", "!SHA1", "-ALL"},
	"ecdhCurves":      {"P-256", "P-224"},
	"locality":        {"north", "north/a/b", "//c"},
	"defaultEndpoint": {"127.0.0.1:8080", ":8080", "[::]:80", "unix://@app"},
}

// numbers has the edges of Envoy's ranges, and ports that a proxy uses itself.
var numbers = []int64{
	0, 1, 2, 80, 100, 101, 200, 301, 304, 400, 443, 503, 600, 5432, 8080, 15001, 15006, 65535, 65536, 65537,
	8388608, 8388609, math.MaxInt32, math.MaxUint32, -1,
}

// narrowingFields are seldom edited, because they mostly keep an object from reaching the proxies.
var narrowingFields = []string{"workloadSelector", "exportTo", "gateways", "sourceLabels", "sourceNamespace", "delegate", "targetRef", "targetRefs"}

func specOf(o object.Object) proto.Message {
	return reflect.ValueOf(o).Elem().FieldByName("Spec").Addr().Interface().(proto.Message)
}

// mutator makes random edits.
type mutator struct {
	*rand.Rand
	// files has the only value for each field that names a file, since validation cannot see a proxy's disk.
	files map[string]string
}

// evolve edits an object again and again, and keeps each edit that validation accepts.
// That reaches valid objects far stranger than those that are valid when drawn whole.
func (m mutator) evolve(o object.Object, edits int) object.Object {
	for range edits {
		edited := o.DeepCopyObject().(object.Object)
		m.edit(specOf(edited).ProtoReflect())
		if !model.HasError(validation.Check(edited)) {
			o = edited
		}
	}
	return o
}

func pick[T any](m mutator, among []T) T { return among[m.IntN(len(among))] }

// edit changes one field, at any depth.
func (m mutator) edit(message protoreflect.Message) {
	fields := message.Descriptor().Fields()
	field := fields.Get(m.IntN(fields.Len()))
	if !message.Has(field) { // A second draw favours going deeper into what is there.
		field = fields.Get(m.IntN(fields.Len()))
	}
	switch {
	case field.Name() == "selector": // Any edit would take a Gateway away from the one gateway there is.
	case slices.Contains(narrowingFields, field.JSONName()) && m.IntN(25) > 0:
	case message.Has(field) && m.IntN(15) == 0:
		message.Clear(field)
	case field.IsMap():
		entries := message.Mutable(field).Map()
		entries.Set(m.scalar(field.MapKey()).MapKey(), m.value(field.MapValue(), entries.NewValue()))
	case field.IsList():
		list := message.Mutable(field).List()
		switch length := list.Len(); {
		case length == 0 || m.IntN(5) == 0:
			list.Append(m.value(field, list.NewElement()))
		case field.Message() != nil && m.IntN(8) == 0:
			twin := proto.Clone(list.Get(m.IntN(length)).Message().Interface()).ProtoReflect()
			list.Append(m.value(field, protoreflect.ValueOfMessage(twin)))
		default:
			i := m.IntN(length)
			list.Set(i, m.value(field, list.Get(i)))
		}
	case field.Message() != nil:
		m.value(field, message.Mutable(field))
	default:
		message.Set(field, m.scalar(field))
	}
}

// value edits a message, or replaces anything else.
func (m mutator) value(field protoreflect.FieldDescriptor, current protoreflect.Value) protoreflect.Value {
	if field.Message() == nil {
		return m.scalar(field)
	}
	for more := m.IntN(12) > 0; more; more = m.IntN(3) == 0 {
		m.edit(current.Message())
	}
	return current
}

func (m mutator) scalar(field protoreflect.FieldDescriptor) protoreflect.Value {
	number := pick(m, numbers)
	if field.Name() == "nanos" {
		number = pick(m, []int64{0, 1, 1e6, 5e8})
	}
	switch field.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(m.IntN(3) > 0)
	case protoreflect.EnumKind:
		values := field.Enum().Values()
		return protoreflect.ValueOf(values.Get(m.IntN(values.Len())).Number())
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(int32(number))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOf(uint32(number))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(max(number, 0))
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOf(uint64(max(number, 0)))
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf(pick(m, []float64{0, 1e-9, 0.0001, 0.5, 100, 101, -1}))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf(make([]byte, pick(m, []int{0, 1, 5000})))
	}
	if file, ok := m.files[field.JSONName()]; ok {
		return protoreflect.ValueOf(file)
	}
	if plausible := plausibleTexts[field.JSONName()]; plausible != nil && m.IntN(5) > 0 {
		return protoreflect.ValueOf(pick(m, plausible))
	}
	return protoreflect.ValueOf(pick(m, oddTexts))
}
