package e2e

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// csiDriver DIR NAME [PROGRAM...] runs e2e/csidriver in a local cluster, with its
// disks in $WORK/disks. The programs are added to its image.
func csiDriver(ts *testscript.TestScript, _ bool, args []string) {
	manifest, err := os.ReadFile("testdata/csidriver.yaml")
	ts.Check(err)
	disks := ts.MkAbs("disks")
	ts.Check(os.MkdirAll(disks, 0o755))
	ts.Check(os.WriteFile(filepath.Join(disks, "faults"), nil, 0o644))
	ts.Check(os.WriteFile(ts.MkAbs("csidriver.yaml"), []byte(strings.NewReplacer("DRIVER", args[1], "DISKS", disks).Replace(string(manifest))), 0o644))
	pack := []string{"image", "pack", "--data-dir", args[0], "localhost/csidriver:1"}
	for _, program := range append(args[2:], "csidriver") {
		pack = append(pack, filepath.Join(shared.bin, program)+":/bin/"+program)
	}
	ts.Check(ts.Exec("proa", pack...))
	ts.Check(ts.Exec("kubectl", "apply", "-f", "csidriver.yaml"))
}
