version: "2"

run:
  relative-path-mode: gomod

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [fairlead]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    presets: [std-error-handling]

  settings:
    forbidigo:
      forbid:
        - pattern: ^[tb]\.Skip(f|Now)?$
          msg: a test that lacks something fails and says how to get it
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
    sloglint:
      no-global: all

    # Imports point one way. In each rule the longest matching prefix decides.
    depguard:
      rules:
        everything:
          list-mode: lax
          files: [$all]
          deny:
            - {pkg: istio.io/istio, desc: "only Istio's API modules are dependencies"}
        product:
          list-mode: lax
          files: ["!$test", "!${base-path}/test/**"]
          deny:
            - {pkg: fairlead/test/, desc: only tests use the rig}
        libraries:
          list-mode: lax
          files: ["!$test", "!${base-path}/cmd/**"]
          deny:
            - {pkg: fairlead/pkg/server, desc: only the command wires a server}
        foundations:
          list-mode: lax
          files: ["${base-path}/pkg/model/**", "${base-path}/pkg/incremental/**", "!$test"]
          deny:
            - {pkg: fairlead/, desc: everything else is built on this package}
        inputs:
          list-mode: lax
          files:
            - ${base-path}/pkg/gatewayapi/**
            - ${base-path}/pkg/ingress/**
            - ${base-path}/pkg/mesh/**
            - ${base-path}/pkg/registry/**
            - ${base-path}/pkg/store/**
            - "!$test"
          deny:
            - {pkg: github.com/envoyproxy/, desc: "inputs become the model, not Envoy's types"}
            - {pkg: fairlead/pkg/envoy, desc: only pkg/snapshot joins inputs to Envoy}
            - {pkg: fairlead/pkg/snapshot, desc: pkg/snapshot imports the inputs}
            - {pkg: fairlead/pkg/xds, desc: only pkg/snapshot joins inputs to streams}
        translators:
          list-mode: lax
          files: ["${base-path}/pkg/gatewayapi/**", "${base-path}/pkg/ingress/*.go", "${base-path}/pkg/mesh/**", "!$test"]
          deny:
            - {pkg: fairlead/pkg/gatewayapi, desc: input APIs meet only in the model}
            - {pkg: fairlead/pkg/ingress, desc: input APIs meet only in the model}
            - {pkg: fairlead/pkg/mesh, desc: input APIs meet only in the model}
        envoy:
          list-mode: lax
          files: ["${base-path}/pkg/envoy/**", "!$test"]
          allow: [fairlead/pkg/model, fairlead/proto]
          deny:
            - {pkg: fairlead/, desc: builders see only the model}
            - {pkg: istio.io/, desc: builders see only the model}
            - {pkg: k8s.io/, desc: builders see only the model}
        xds:
          list-mode: lax
          files: ["${base-path}/pkg/xds/**", "!$test"]
          deny:
            - {pkg: fairlead/, desc: the ADS server stands alone}
            - {pkg: istio.io/, desc: the ADS server knows nothing of Istio}
            - {pkg: k8s.io/, desc: the ADS server knows nothing of Kubernetes}
            - {pkg: sigs.k8s.io/, desc: the ADS server knows nothing of Kubernetes}
