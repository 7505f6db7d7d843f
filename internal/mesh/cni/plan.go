package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/cni/plugin"
)

const (
	// A .conf has room for one plugin. It is left alone, and a list that is made
	// of it gets its name with this ending, which sorts just before it.
	derivedSuffix  = "-" + plugin.Name + ".conflist"
	standaloneFile = "YYY-" + plugin.Name + ".conf"
)

// files are the network configurations of a folder, by name.
type files map[string][]byte

func isConfiguration(name string) bool {
	return slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(name))
}

// without returns the files as they would be had the plugin never been installed.
func without(have files) files {
	want := files{}
	for name, text := range have {
		if strings.HasSuffix(name, derivedSuffix) || name == standaloneFile {
			continue
		}
		want[name] = text
		if l, err := parseList(text); err == nil && slices.ContainsFunc(l.plugins, func(e entry) bool { return e.ours }) {
			want[name] = l.with(nil)
		}
	}
	return want
}

// plan returns the files as they should be, and why the plugin is in none of them, if so.
func (in *Installer) plan(have files) (files, error) {
	want := without(have)
	if in.Standalone {
		want[standaloneFile], _ = json.Marshal(struct { // Strings always encode.
			CNIVersion string `json:"cniVersion"`
			Name       string `json:"name"`
			plugin.Settings
		}{"0.3.1", plugin.Name, in.Settings})
		return want, nil
	}
	ours, _ := json.Marshal(in.Settings)
	var unusable error
	for _, name := range slices.Sorted(maps.Keys(want)) {
		stem := strings.TrimSuffix(name, filepath.Ext(name))
		if in.FileName != "" && stem != strings.TrimSuffix(in.FileName, filepath.Ext(in.FileName)) {
			continue
		}
		parse, target := parseList, name
		if filepath.Ext(name) != ".conflist" {
			parse, target = parseSingle, stem+derivedSuffix
		}
		l, err := parse(want[name])
		if err == nil {
			want[target] = l.with(ours)
			return want, nil
		}
		unusable = errors.Join(unusable, fmt.Errorf("%s: %w", name, err))
	}
	return want, errors.Join(fmt.Errorf("waiting for %s in the folder values.cni.cniConfDir", cmp.Or(in.FileName, "the pod network's configuration")), unusable)
}
