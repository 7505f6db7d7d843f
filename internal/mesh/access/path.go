package access

import (
	"errors"
	"strconv"
	"strings"
)

var errBadPath = errors.New("the path has a bad escape, a NUL or a fragment, or does not start with /")

// NormalizePath gives a path the one spelling that is routed, judged and
// forwarded. As RFC 3986 allows, it decodes unreserved characters and resolves
// dot segments; it also reads a backslash as a slash.
func NormalizePath(path string) (string, error) {
	if path == "" || path[0] != '/' {
		return "", errBadPath
	}
	if !strings.ContainsAny(path, `%\#`) {
		return resolveDots(path), nil
	}
	out := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		switch c := path[i]; c {
		case '#':
			return "", errBadPath
		case '\\':
			out = append(out, '/')
		case '%':
			if i+2 >= len(path) {
				return "", errBadPath
			}
			decoded, err := strconv.ParseUint(path[i+1:i+3], 16, 8)
			if err != nil || decoded == 0 {
				return "", errBadPath
			}
			if unreserved(byte(decoded)) {
				out = append(out, byte(decoded))
			} else {
				out = append(out, strings.ToUpper(path[i:i+3])...)
			}
			i += 2
		default:
			out = append(out, c)
		}
	}
	return resolveDots(string(out)), nil
}

func unreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}

func resolveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	var kept []string
	segments := strings.Split(path[1:], "/")
	for i, segment := range segments {
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
			continue
		}
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}

// loosePath reads a normalised path as lenient servers do: escaped slashes
// divide it, slashes merge, and a segment's ;parameters do not count.
func loosePath(path string) string {
	if !strings.ContainsAny(path, "%;") && !strings.Contains(path, "//") {
		return path
	}
	var out strings.Builder
	segments := strings.Split(strings.ReplaceAll(strings.ReplaceAll(path, "%2F", "/"), "%5C", "/"), "/")
	for i, segment := range segments {
		if segment, _, _ = strings.Cut(segment, ";"); segment != "" || i == len(segments)-1 {
			out.WriteString("/" + segment)
		}
	}
	return resolveDots(out.String())
}
