package runtime

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	defaultAppArmor = "proa-default"

	// defaultAppArmorRules allow what capabilities do, but for mounting, changing
	// the kernel through /proc and /sys, and reaching processes under other profiles.
	defaultAppArmorRules = `profile ` + defaultAppArmor + ` flags=(attach_disconnected,mediate_deleted) {
  capability, network, file, umount,
  deny mount,

  signal (receive),
  signal (send) peer=` + defaultAppArmor + `,
  ptrace (readby, tracedby),
  ptrace (read, trace) peer=` + defaultAppArmor + `,

  deny /proc/* w,
  deny /proc/{acpi,bus,fs,irq,scsi}/** w,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /proc/sys/{abi,debug,dev,fs,net,user,vm}/** w,
  deny /proc/sys/kernel/{[^s],s[^h],sh[^m]}** w,
  deny /sys/{[^f],f[^s],fs/[^c],fs/c[^g]}** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
`
)

// appArmorProfile returns the profile to apply, which is loaded, or nothing.
// A container that names none gets the default, where that can be had.
func (r *Runtime) appArmorProfile(sc *cri.LinuxContainerSecurityContext) (string, error) {
	name := profileName(sc.GetApparmor(), sc.GetApparmorProfile()) //nolint:staticcheck // see profileName
	local, isLocal := strings.CutPrefix(name, localPrefix)
	switch {
	case name == unconfined, name == "" && (!r.host.appArmor || sc.GetPrivileged()):
		return "", nil
	case !r.host.appArmor:
		return "", fmt.Errorf("cannot enforce the AppArmor profile %q: AppArmor is not enabled on the node", name)
	case isLocal:
		if loaded, known := appArmorHas(local); local == "" || known && !loaded {
			return "", fmt.Errorf("the AppArmor profile %q is not loaded on the node; load it with apparmor_parser", local)
		}
		return local, nil // if it is absent after all, the container fails to start
	case name != "" && name != runtimeDefault:
		return "", fmt.Errorf("the AppArmor profile %q is neither the default nor one on the node", name)
	case sc.GetPrivileged():
		return "", nil
	}
	err := r.loadDefaultAppArmor()
	if err != nil && name == "" {
		r.warnOnce("containers that name no AppArmor profile run without one: " + err.Error())
		return "", nil
	}
	return defaultAppArmor, err
}

func appArmorHas(profile string) (loaded, known bool) {
	list, err := os.ReadFile("/sys/kernel/security/apparmor/profiles")
	return strings.Contains("\n"+string(list), "\n"+profile+" ("), err == nil
}

// loadDefaultAppArmor looks each time, because restarting the node's AppArmor may unload the profile.
func (r *Runtime) loadDefaultAppArmor() error {
	r.appArmorLoading.Lock()
	defer r.appArmorLoading.Unlock()
	if loaded, _ := appArmorHas(defaultAppArmor); loaded {
		return nil
	}
	parser := exec.CommandContext(r.life, "apparmor_parser", "--replace", "--skip-cache", "--quiet")
	parser.Stdin = strings.NewReader(defaultAppArmorRules)
	if output, err := parser.CombinedOutput(); err != nil {
		return fmt.Errorf("load the default AppArmor profile, which takes apparmor_parser: %w %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
