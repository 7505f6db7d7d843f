package job

import batchv1 "k8s.io/api/batch/v1"

// Warnings names the fields of a Job that are accepted but have no effect.
func Warnings(spec *batchv1.JobSpec) []string {
	if spec.Scheduling != nil {
		return []string{"scheduling (of a Job): not supported by proa, and ignored"}
	}
	return nil
}
