package manifest

import "testing"

func FuzzParse(f *testing.F) {
	f.Add("---\n---\napiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: Pod, metadata: {name: a}}]\n")
	f.Add(`{"apiVersion":"v1","kind":"Pod"} null {"apiVersion":"v1","kind":"PodList","items":[{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		objects, _ := parse("file", []byte(text))
		for _, object := range objects {
			if object.GetKind() == "" || object.GetAPIVersion() == "" {
				t.Fatalf("%v would be applied", object)
			}
		}
	})
}
