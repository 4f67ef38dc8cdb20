package validation

import (
	"errors"
	"strconv"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"fairlead/pkg/model"
)

// CheckAuthorizer returns the first fault of an ext_authz provider in the mesh's settings.
func CheckAuthorizer(provider *meshconfig.MeshConfig_ExtensionProvider) error {
	root := &field{report: &report{}}
	checkDNSLabel(root.child("name"), provider.GetName())
	if grpc := provider.GetEnvoyExtAuthzGrpc(); grpc != nil {
		f := root.child("envoyExtAuthzGrpc")
		checkAuthorizerService(f, grpc.GetService(), grpc.GetPort(), grpc.GetStatusOnError())
		checkDuration(f.child("timeout"), grpc.GetTimeout())
	}
	if http := provider.GetEnvoyExtAuthzHttp(); http != nil {
		f := root.child("envoyExtAuthzHttp")
		checkAuthorizerService(f, http.GetService(), http.GetPort(), http.GetStatusOnError())
		checkDuration(f.child("timeout"), http.GetTimeout())
		checkSingleLine(f.child("pathPrefix"), http.GetPathPrefix())
		if prefix := http.GetPathPrefix(); prefix != "" && !strings.HasPrefix(prefix, "/") {
			f.child("pathPrefix").errorf("must begin with a slash")
		}
		for name, value := range sorted(http.GetIncludeAdditionalHeadersInCheck()) {
			f := f.child("includeAdditionalHeadersInCheck").key(name)
			checkHeaderName(f, name)
			checkHeaderValue(f, value)
		}
	}
	for _, problem := range root.report.problems {
		if problem.Severity == model.Error {
			return errors.New(problem.String())
		}
	}
	return nil
}

func checkAuthorizerService(f *field, service string, port uint32, errorStatus string) {
	checkDomain(f.child("service"), service[strings.Index(service, "/")+1:])
	checkPort(f.child("port"), port)
	if status, _ := strconv.Atoi(errorStatus); errorStatus != "" && (status < 200 || status > 599) {
		f.child("statusOnError").errorf("%q is not an HTTP status", errorStatus)
	}
}
