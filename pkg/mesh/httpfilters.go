package mesh

import (
	"cmp"
	"slices"

	"google.golang.org/genproto/googleapis/rpc/code"
	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
)

func headerEditsOf(headers *networking.Headers) model.HeaderEdits {
	convert := func(operations *networking.Headers_HeaderOperations) model.HeaderEdit {
		return model.HeaderEdit{
			Set: model.PairsOf(operations.GetSet()), Add: model.PairsOf(operations.GetAdd()), Remove: model.ListOf(operations.GetRemove()...),
		}
	}
	return model.HeaderEdits{Request: convert(headers.GetRequest()), Response: convert(headers.GetResponse())}
}

// mirrorsOf returns a rule's mirrors, in whichever of the API's forms they are written.
func mirrorsOf(rule *networking.HTTPRoute) []*networking.HTTPMirrorPolicy {
	if rule.GetMirror() == nil {
		return rule.GetMirrors()
	}
	mirror := &networking.HTTPMirrorPolicy{Destination: rule.GetMirror(), Percentage: rule.GetMirrorPercentage()}
	if whole := rule.GetMirrorPercent(); whole != nil && mirror.Percentage == nil { //nolint:staticcheck // Users still write it.
		mirror.Percentage = &networking.Percent{Value: float64(whole.GetValue())}
	}
	return append(slices.Clip(rule.GetMirrors()), mirror)
}

func faultOf(fault *networking.HTTPFaultInjection) (converted model.Fault) {
	if delay := fault.GetDelay(); delay.GetFixedDelay() != nil {
		converted.Delay = delay.GetFixedDelay().AsDuration()
		converted.DelayPercent = cmp.Or(delay.GetPercentage().GetValue(), float64(delay.GetPercent())) //nolint:staticcheck // Users still write it.
	}
	if abort := fault.GetAbort(); abort != nil {
		converted.AbortPercent, converted.HTTPStatus = abort.GetPercentage().GetValue(), uint32(abort.GetHttpStatus())
		if status, known := code.Code_value[abort.GetGrpcStatus()]; known {
			converted.GRPCStatus = model.Some(uint32(status))
		}
	}
	return converted
}

func corsOf(policy *networking.CorsPolicy) model.Optional[model.CORS] {
	if policy == nil {
		return model.Optional[model.CORS]{}
	}
	origins := convertAll(policy.GetAllowOrigins(), textMatchOf)
	for _, origin := range policy.GetAllowOrigin() { //nolint:staticcheck // Users still write it.
		origins = append(origins, model.TextMatch{By: model.Exact, Text: origin})
	}
	return model.Some(model.CORS{
		Origins:         model.ListOf(origins...),
		Methods:         model.ListOf(policy.GetAllowMethods()...),
		Headers:         model.ListOf(policy.GetAllowHeaders()...),
		ExposeHeaders:   model.ListOf(policy.GetExposeHeaders()...),
		MaxAge:          optionalDuration(policy.GetMaxAge()),
		Credentials:     optional(policy.GetAllowCredentials()),
		AnswerUnmatched: policy.GetUnmatchedPreflights() == networking.CorsPolicy_IGNORE,
	})
}
