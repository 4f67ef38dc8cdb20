package validation

import (
	"net/url"
	"strconv"

	api "istio.io/api/security/v1beta1"
)

func checkPeerAuthentication(f *field, policy *api.PeerAuthentication) {
	checkSelector(f.child("selector"), policy.Selector)
	if policy.PortLevelMtls == nil {
		return
	}
	f = f.child("portLevelMtls")
	if len(policy.PortLevelMtls) == 0 {
		f.errorf("must not be empty")
	} else if len(policy.Selector.GetMatchLabels()) == 0 {
		f.errorf("requires a selector with labels")
	}
	for port := range sorted(policy.PortLevelMtls) {
		checkPort(f.key(strconv.Itoa(int(port))), port)
	}
}

func checkRequestAuthentication(f *field, policy *api.RequestAuthentication) {
	checkPolicyTarget(f, policy)
	checkCount(f.child("jwtRules"), len(policy.JwtRules), 4096)
	each(f.child("jwtRules"), policy.JwtRules, checkJWTRule)
}

func checkJWTRule(f *field, rule *api.JWTRule) {
	if rule.GetIssuer() == "" && rule.GetJwksUri() == "" {
		f.child("issuer").errorf("is required, unless jwksUri is set")
	}
	if rule.GetJwksUri() != "" {
		checkKeySetURL(f.child("jwksUri"), rule.GetJwksUri())
	}
	if rule.GetJwks() != "" {
		checkKeySet(f.child("jwks"), rule.GetJwks())
		if rule.GetJwksUri() != "" {
			f.child("jwks").errorf("cannot be combined with jwksUri")
		}
	}
	checkDuration(f.child("timeout"), rule.GetTimeout())
	each(f.child("audiences"), rule.GetAudiences(), checkNotEmpty)
	each(f.child("fromParams"), rule.GetFromParams(), checkNotEmpty)
	each(f.child("fromCookies"), rule.GetFromCookies(), checkNotEmpty)
	each(f.child("spaceDelimitedClaims"), rule.GetSpaceDelimitedClaims(), checkNotEmpty)
	checkCount(f.child("spaceDelimitedClaims"), len(rule.GetSpaceDelimitedClaims()), 64)
	checkSingleLine(f.child("outputPayloadToHeader"), rule.GetOutputPayloadToHeader())
	for f, header := range items(f.child("fromHeaders"), rule.GetFromHeaders()) {
		f.child("name").require(header.GetName() != "")
		checkSingleLine(f.child("name"), header.GetName())
		checkSingleLine(f.child("prefix"), header.GetPrefix())
	}
	for f, output := range items(f.child("outputClaimToHeaders"), rule.GetOutputClaimToHeaders()) {
		f.child("claim").require(output.GetClaim() != "")
		if !consistsOf(output.GetHeader(), "-_") {
			f.child("header").errorf("%q must be letters, digits, hyphens and underscores", output.GetHeader())
		}
	}
}

func checkKeySetURL(f *field, text string) {
	checkLength(f, text, 2048)
	location, err := url.Parse(text)
	if err != nil || location.Scheme != "http" && location.Scheme != "https" || location.Hostname() == "" {
		f.errorf("must be an http or https URL")
	} else if location.Port() != "" {
		checkPortText(f, location.Port(), 1)
	}
}
