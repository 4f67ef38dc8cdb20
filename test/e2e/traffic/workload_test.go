package traffic

import (
	"crypto/tls"
	"net"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/test/rig"
)

// workload tells callers its name: in HTTP on port 8080, gRPC on 7070, TCP on 9000 and TLS on 8443.
type workload struct {
	name, ip string
	http     *rig.Backend
	// unready is how an EndpointSlice lists it.
	unready bool
}

func startWorkload(t *testing.T, name string) *workload {
	w := &workload{name: name, ip: rig.FreshIP()}
	w.http = rig.HTTPBackend(t, name, w.ip+":8080")
	rig.TCPBackend(t, name, w.ip+":9000")
	t.Cleanup(rig.ServeTCP(name, tls.NewListener(listen(t, w.ip+":8443"), testCertificate())).Close)
	server, listener := grpc.NewServer(answerWith(name)), listen(t, w.ip+":7070")
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return w
}

func (w workload) notReady() *workload {
	w.unready = true
	return &w
}

var testCertificate = sync.OnceValue(func() *tls.Config {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return server.TLS
})

// answerWith makes a gRPC server answer every method with a name.
func answerWith(name string) grpc.ServerOption {
	return grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(&emptypb.Empty{}); err != nil {
			return err
		}
		if method, _ := grpc.MethodFromServerStream(stream); method == "/shop.Shop/Slow" {
			time.Sleep(time.Second)
		}
		return stream.SendMsg(wrapperspb.String(name))
	})
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	rig.Check(t, err)
	return listener
}
