package main

import (
	"log"
	"os"
	"path/filepath"

	"istio.io/istio/pkg/config/mesh"
	"istio.io/istio/pkg/kube/inject"
)

// injectProxy does to the workloads on standard input what Istio's webhook does to their pods. The directory has the
// files config and values from the injector's ConfigMap. ENABLE_NATIVE_SIDECARS stands in for the kubelets' version.
func injectProxy(dir string) error {
	configText, err := os.ReadFile(filepath.Join(dir, "config"))
	if err != nil {
		return err
	}
	config, err := inject.UnmarshalConfig(configText)
	if err != nil {
		return err
	}
	valuesText, err := os.ReadFile(filepath.Join(dir, "values"))
	if err != nil {
		return err
	}
	values, err := inject.NewValuesConfig(string(valuesText))
	if err != nil {
		return err
	}
	return inject.IntoResourceFile(nil, config.Templates, values, "", mesh.DefaultMeshConfig(), os.Stdin, os.Stdout, func(warning string) { log.Print(warning) })
}
