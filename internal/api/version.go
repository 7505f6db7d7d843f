package api

import (
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/component-base/compatibility"
)

// The release of Kubernetes whose API is served. It follows k8s.io/api in go.mod.
const (
	kubernetesVersion = "1.37.2"
	gitVersion        = "v" + kubernetesVersion + "+proa"
)

// servedVersion reports that release at /version, where upstream's libraries
// would report what a linker flag told them.
type servedVersion struct{ compatibility.EffectiveVersion }

func newVersion() servedVersion {
	return servedVersion{compatibility.NewEffectiveVersionFromString(kubernetesVersion, "", "")}
}

func (v servedVersion) Info() *version.Info {
	info := *v.EffectiveVersion.Info()
	info.GitVersion, info.GitCommit, info.BuildDate = gitVersion, "", ""
	return &info
}
