// Package english keeps the built-in kubectl from loading its translations, which
// it would do in every process, at a cost of 20 ms and 4 MiB.
//
// It is a package of its own so that it is initialised before kubectl's commands.
package english

import "k8s.io/kubectl/pkg/util/i18n"

func init() { i18n.LoadTranslationsFunc = func() error { return nil } }
