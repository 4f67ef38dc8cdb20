package envoy

import (
	"strconv"
	"strings"

	commonfaultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/fault/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// These filters are on every listener that routes, so that a route can start to use one without a drain.
const (
	faultFilter = "envoy.filters.http.fault"
	corsFilter  = "envoy.filters.http.cors"
)

func (d Dialect) routeFilters(r model.Route) map[string]*anypb.Any {
	filters := map[string]*anypb.Any{}
	if r.Fault != (model.Fault{}) {
		filters[faultFilter] = pack(fault(r.Fault))
	}
	if r.CORS.Set && !d.GRPC {
		filters[corsFilter] = pack(corsPolicy(r.CORS.Value))
	}
	addGuard(filters, r.Guard)
	if cookie := r.Forward.Value.Session; cookie.Name != "" {
		filters[sessionFilter] = pack(session(cookie))
	}
	return filters
}

func fault(f model.Fault) *faultv3.HTTPFault {
	fault := &faultv3.HTTPFault{}
	if f.Delay > 0 {
		fault.Delay = &commonfaultv3.FaultDelay{
			FaultDelaySecifier: &commonfaultv3.FaultDelay_FixedDelay{FixedDelay: durationpb.New(f.Delay)}, Percentage: fraction(f.DelayPercent),
		}
	}
	if f.GRPCStatus.Set {
		fault.Abort = &faultv3.FaultAbort{
			ErrorType: &faultv3.FaultAbort_GrpcStatus{GrpcStatus: f.GRPCStatus.Value}, Percentage: fraction(f.AbortPercent),
		}
	} else if f.HTTPStatus != 0 {
		fault.Abort = &faultv3.FaultAbort{ErrorType: &faultv3.FaultAbort_HttpStatus{HttpStatus: f.HTTPStatus}, Percentage: fraction(f.AbortPercent)}
	}
	return fault
}

func corsPolicy(c model.CORS) *corsv3.CorsPolicy {
	policy := &corsv3.CorsPolicy{
		AllowOriginStringMatch:       convertAll(c.Origins, stringMatcher),
		AllowMethods:                 strings.Join(c.Methods.Items(), ","),
		AllowHeaders:                 strings.Join(c.Headers.Items(), ","),
		ExposeHeaders:                strings.Join(c.ExposeHeaders.Items(), ","),
		AllowCredentials:             wrapperspb.Bool(c.Credentials.Value),
		ForwardNotMatchingPreflights: wrapperspb.Bool(!c.AnswerUnmatched),
	}
	if c.MaxAge.Set {
		policy.MaxAge = strconv.Itoa(int(c.MaxAge.Value.Seconds()))
	}
	return policy
}
