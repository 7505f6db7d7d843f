package podspec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
)

// Env is a container's environment, each name once.
type Env []corev1.EnvVar

// Sources reads the ConfigMaps and Secrets of a pod's namespace, and the files in its volumes.
type Sources struct {
	ConfigMap func(name string) (map[string]string, error)
	Secret    func(name string) (map[string]string, error)
	File      func(volume, path string) ([]byte, error)
}

// Environment resolves a container's variables. It links the services in their order,
// and reads each ConfigMap and Secret once, so that all keys are of one version.
func Environment(pod *corev1.Pod, c *corev1.Container, node Node, services []*corev1.Service, sources Sources) (Env, error) {
	env := envBuilder{positions: map[string]int{}}
	for _, service := range services {
		env.link(service)
	}
	sources.ConfigMap, sources.Secret = readOnce(sources.ConfigMap), readOnce(sources.Secret)
	for _, from := range c.EnvFrom {
		var data map[string]string
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			data, err = readOptional(sources.ConfigMap, ref.Name, ref.Optional)
		} else if ref := from.SecretRef; ref != nil {
			data, err = readOptional(sources.Secret, ref.Name, ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		for _, key := range slices.Sorted(maps.Keys(data)) {
			env.set(from.Prefix+key, data[key])
		}
	}
	for _, variable := range c.Env {
		if variable.ValueFrom == nil {
			env.set(variable.Name, env.Expand(variable.Value))
		} else if value, found, err := valueFrom(pod, c, node, variable.ValueFrom, sources); err != nil {
			return nil, err
		} else if found {
			env.set(variable.Name, value)
		}
	}
	return env.Env, nil
}

func readOnce(read func(string) (map[string]string, error)) func(string) (map[string]string, error) {
	reads := map[string]func() (map[string]string, error){}
	return func(name string) (map[string]string, error) {
		if reads[name] == nil {
			reads[name] = sync.OnceValues(func() (map[string]string, error) { return read(name) })
		}
		return reads[name]()
	}
}

func valueFrom(pod *corev1.Pod, c *corev1.Container, node Node, from *corev1.EnvVarSource, sources Sources) (value string, found bool, err error) {
	lookup := func(kind string, read func(string) (map[string]string, error), name, key string, optional *bool) (string, bool, error) {
		data, err := readOptional(read, name, optional)
		value, found := data[key]
		if err == nil && !found && !ptr.Deref(optional, false) {
			err = fmt.Errorf("couldn't find key %s in %s %s/%s", key, kind, pod.Namespace, name)
		}
		return value, found, err
	}
	switch {
	case from.ConfigMapKeyRef != nil:
		return lookup("ConfigMap", sources.ConfigMap, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return lookup("Secret", sources.Secret, from.SecretKeyRef.Name, from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
	case from.FileKeyRef != nil:
		return fromFile(from.FileKeyRef, sources)
	case from.FieldRef != nil:
		value, err = Field(pod, from.FieldRef.FieldPath)
	case from.ResourceFieldRef != nil:
		ref := *from.ResourceFieldRef
		ref.ContainerName = cmp.Or(ref.ContainerName, c.Name)
		value, err = ResourceField(pod, &ref, node)
	}
	return value, true, err
}

func fromFile(ref *corev1.FileKeySelector, sources Sources) (value string, found bool, err error) {
	data, err := sources.File(ref.VolumeName, ref.Path)
	if err == nil {
		value, found, err = lookUpEnvFile(string(data), ref.Key)
	}
	switch optional := ptr.Deref(ref.Optional, false); {
	case found, optional && (err == nil || errors.Is(err, fs.ErrNotExist)):
		return value, found, nil
	case err == nil:
		err = fmt.Errorf("it has no key %q", ref.Key)
	}
	return "", false, fmt.Errorf("read %s in volume %q: %w", ref.Path, ref.VolumeName, err)
}

func readOptional(read func(string) (map[string]string, error), name string, optional *bool) (map[string]string, error) {
	data, err := read(name)
	if apierrors.IsNotFound(err) && ptr.Deref(optional, false) {
		return nil, nil
	}
	return data, err
}

// An envBuilder finds names by an index, since each Service of a namespace adds seven or more.
type envBuilder struct {
	Env
	positions map[string]int
}

func (e *envBuilder) set(name, value string) {
	if i, ok := e.positions[name]; ok {
		e.Env[i].Value = value
	} else {
		e.positions[name] = len(e.Env)
		e.Env = append(e.Env, corev1.EnvVar{Name: name, Value: value})
	}
}

// link adds the variables by which programs older than DNS find a Service.
func (e *envBuilder) link(service *corev1.Service) {
	ip := service.Spec.ClusterIP
	if ip == "" || ip == corev1.ClusterIPNone {
		return
	}
	shout := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	name := shout(service.Name)
	e.set(name+"_SERVICE_HOST", ip)
	for i, port := range service.Spec.Ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(port.Protocol))
		url := protocol + "://" + net.JoinHostPort(ip, number)
		if i == 0 {
			e.set(name+"_SERVICE_PORT", number)
			e.set(name+"_PORT", url)
		}
		if port.Name != "" {
			e.set(name+"_SERVICE_PORT_"+shout(port.Name), number)
		}
		prefix := name + "_PORT_" + number + "_" + shout(protocol)
		e.set(prefix, url)
		e.set(prefix+"_PROTO", protocol)
		e.set(prefix+"_PORT", number)
		e.set(prefix+"_ADDR", ip)
	}
}

// Expand replaces each $(NAME) that is defined. $$ stands for one $.
func (e Env) Expand(text string) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		name, after, closed := strings.Cut(rest, ")")
		if !closed || !strings.HasPrefix(name, "(") {
			out.WriteByte('$')
			text = strings.TrimPrefix(rest, "$")
			continue
		}
		if i := slices.IndexFunc(e, func(v corev1.EnvVar) bool { return v.Name == name[1:] }); i >= 0 {
			out.WriteString(e[i].Value)
		} else {
			out.WriteString("$" + name + ")")
		}
		text = after
	}
}

func (e Env) expandAll(words []string) (expanded []string) {
	for _, word := range words {
		expanded = append(expanded, e.Expand(word))
	}
	return expanded
}
