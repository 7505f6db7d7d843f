package plugin

import (
	"encoding/json"
	"strconv"
	"strings"
)

// A result keeps whatever earlier plugins have put in it.
type result map[string]json.RawMessage

func listIn(r result, key string) (list []result, err error) {
	if r[key] != nil {
		err = json.Unmarshal(r[key], &list)
	}
	return list, err
}

// combine adds the node's result to that of the plugins before, in the version that was asked for.
func combine(version string, before, own result) ([]byte, error) {
	lists := map[string][]result{}
	for _, r := range []result{before, own} {
		links, err := listIn(r, "interfaces")
		if err != nil {
			return nil, err
		}
		ips, err := listIn(r, "ips")
		if err != nil {
			return nil, err
		}
		for _, ip := range ips {
			if index, err := strconv.Atoi(string(ip["interface"])); err == nil && index >= 0 {
				ip["interface"] = []byte(strconv.Itoa(index + len(lists["interfaces"])))
			}
			if address := string(ip["address"]); address != "" && strings.HasPrefix(version, "0.") {
				ip["version"] = []byte(map[bool]string{false: `"4"`, true: `"6"`}[strings.Contains(address, ":")])
			}
		}
		lists["interfaces"], lists["ips"] = append(lists["interfaces"], links...), append(lists["ips"], ips...)
	}
	if before == nil {
		before = result{}
	}
	before["cniVersion"] = []byte(strconv.Quote(version))
	for key, list := range lists {
		if len(list) > 0 {
			before[key], _ = json.Marshal(list) // It was JSON.
		}
	}
	return json.Marshal(before)
}
