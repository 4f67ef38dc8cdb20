package object

import (
	meshconfig "istio.io/api/mesh/v1alpha1"

	"fairlead/pkg/model"
)

// MeshConfig decodes the "mesh" key of the mesh ConfigMap, and applies no defaults. The result holds
// all that could be decoded. The problems' fields start with "data.mesh", so [Document.Locate] places them.
func MeshConfig(text string) (*meshconfig.MeshConfig, []model.Problem) {
	config := new(meshconfig.MeshConfig)
	d := decoder{path: []byte("data.mesh"), allowQuotedNumbers: true}
	values, err := readYAML([]byte(text), 0)
	if err != nil {
		d.fail(&node{}, "%s (line %d of the value)", err.message, err.line)
	}
	for i := range values {
		switch {
		case values[i].typ == nullNode:
		case i > 0:
			d.fail(&values[i], "must hold one YAML document")
		default:
			d.message(&values[i], config.ProtoReflect())
		}
	}
	for i := range d.problems {
		d.problems[i].Line = 0
	}
	return config, d.problems
}
