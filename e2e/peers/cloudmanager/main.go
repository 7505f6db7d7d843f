// Cloudmanager is a cloud controller manager on the stock framework. Its cloud is
// the folder that --cloud-config names: see cloud.go.
package main

import (
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
)

func main() {
	flags, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	open := func(c *config.CompletedConfig) cloudprovider.Interface {
		return newCloud(c.ComponentConfig.KubeCloudShared.CloudProvider.CloudConfigFile)
	}
	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(flags, open, app.DefaultInitFuncConstructors, names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop)))
}
