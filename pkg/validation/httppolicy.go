package validation

import (
	"net/http"
	"strconv"
	"strings"

	api "istio.io/api/networking/v1alpha3"
)

var (
	retryConditions = strings.Fields(`5xx gateway-error reset reset-before-request connect-failure retriable-4xx
		refused-stream retriable-status-codes retriable-headers envoy-ratelimited http3-post-connect-failure
		cancelled deadline-exceeded internal resource-exhausted unavailable`)
	grpcStatuses = strings.Fields(`OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
		PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL
		UNAVAILABLE DATA_LOSS UNAUTHENTICATED`)
	corsMethods = strings.Fields(`GET HEAD POST PUT PATCH DELETE CONNECT OPTIONS TRACE *`)
)

func checkRetries(f *field, retries *api.HTTPRetry) {
	if retries == nil {
		return
	}
	checkNotNegative(f.child("attempts"), retries.Attempts)
	if retries.Attempts == 0 && (retries.PerTryTimeout != nil || retries.RetryOn != "" || retries.RetryRemoteLocalities != nil) {
		f.child("attempts").errorf("must be above 0 when perTryTimeout, retryOn or retryRemoteLocalities is set")
	}
	checkDuration(f.child("perTryTimeout"), retries.PerTryTimeout)
	checkDuration(f.child("backoff"), retries.Backoff)
	if retries.RetryOn == "" {
		return
	}
	for condition := range strings.SplitSeq(retries.RetryOn, ",") {
		if status, err := strconv.Atoi(condition); err != nil {
			checkOneOf(f.child("retryOn"), condition, retryConditions...)
		} else if http.StatusText(status) == "" {
			f.child("retryOn").errorf("%d is not a known HTTP status", status)
		}
	}
}

func checkFault(f *field, fault *api.HTTPFaultInjection) {
	if fault == nil {
		return
	}
	if fault.Abort == nil && fault.Delay == nil {
		f.errorf("needs an abort or a delay")
	}
	if f := f.child("abort"); fault.Abort != nil {
		checkFaultShare(f.child("percentage.value"), fault.Abort.Percentage.GetValue())
		switch abort := fault.Abort.ErrorType.(type) {
		case *api.HTTPFaultInjection_Abort_HttpStatus:
			checkRange(f.child("httpStatus"), abort.HttpStatus, 200, 599)
		case *api.HTTPFaultInjection_Abort_GrpcStatus:
			checkOneOf(f.child("grpcStatus"), abort.GrpcStatus, grpcStatuses...)
		case *api.HTTPFaultInjection_Abort_Http2Error:
			f.child("http2Error").errorf("is not supported: use httpStatus or grpcStatus")
		default:
			f.warnf("has no effect without httpStatus or grpcStatus")
		}
	}
	if f := f.child("delay"); fault.Delay != nil {
		checkFaultShare(f.child("percentage.value"), fault.Delay.Percentage.GetValue())
		switch delay := fault.Delay.HttpDelayType.(type) {
		case *api.HTTPFaultInjection_Delay_FixedDelay:
			checkDuration(f.child("fixedDelay"), delay.FixedDelay)
		case *api.HTTPFaultInjection_Delay_ExponentialDelay:
			f.child("exponentialDelay").errorf("is not supported: use fixedDelay")
		default:
			f.warnf("has no effect without fixedDelay")
		}
	}
}

// checkFaultShare refuses a percentage that would round to zero in Envoy's parts per million.
func checkFaultShare(f *field, percent float64) {
	if percent != 0 {
		checkRange(f, percent, 0.0001, 100)
	}
}

func checkCORS(f *field, policy *api.CorsPolicy) {
	if policy == nil {
		return
	}
	for f, origin := range items(f.child("allowOrigins"), policy.AllowOrigins) {
		if origin.GetExact()+origin.GetPrefix()+origin.GetRegex() == "" {
			f.errorf("needs an exact, prefix or regex that is not empty")
		} else {
			checkStringMatch(f, origin)
		}
	}
	for f, method := range items(f.child("allowMethods"), policy.AllowMethods) {
		checkOneOf(f, method, corsMethods...)
	}
	each(f.child("allowHeaders"), policy.AllowHeaders, checkHeaderName)
	each(f.child("exposeHeaders"), policy.ExposeHeaders, checkHeaderName)
	if policy.MaxAge.GetNanos() > 0 {
		f.child("maxAge").errorf("must be a whole number of seconds")
	} else {
		checkDuration(f.child("maxAge"), policy.MaxAge)
	}
}

func checkMirrors(f *field, rule *api.HTTPRoute) {
	if rule.Mirror != nil {
		checkDestination(f.child("mirror"), rule.Mirror)
		if len(rule.Mirrors) > 0 {
			f.child("mirror").errorf("cannot be combined with mirrors")
		}
	}
	checkRange(f.child("mirrorPercentage.value"), rule.MirrorPercentage.GetValue(), 0, 100)
	if percent := rule.MirrorPercent; percent != nil { //nolint:staticcheck // Deprecated, but users still write it.
		checkRange(f.child("mirrorPercent"), percent.Value, 0, 100)
		f.child("mirrorPercent").warnf("is deprecated: use mirrorPercentage")
	}
	for f, mirror := range items(f.child("mirrors"), rule.Mirrors) {
		checkDestination(f.child("destination"), mirror.GetDestination())
		checkRange(f.child("percentage.value"), mirror.GetPercentage().GetValue(), 0, 100)
	}
}
