package quota

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// DeviceClaims are counted by the devices that they ask of each class.
var DeviceClaims = resourcev1.Resource("resourceclaims")

// addDeviceClaim charges for the most that a claim could get.
func addDeviceClaim(usage corev1.ResourceList, claim *resourcev1.ResourceClaim) {
	total := map[string]int64{}
	for _, request := range claim.Spec.Devices.Requests {
		most := map[string]int64{}
		ask := func(class string, mode resourcev1.DeviceAllocationMode, n int64) {
			if mode == resourcev1.DeviceAllocationModeAll {
				n = resourcev1.AllocationResultsMaxSize
			}
			most[class] = max(most[class], min(n, 1<<32)) // so that no sum overflows
		}
		if q := request.Exactly; q != nil {
			ask(q.DeviceClassName, q.AllocationMode, q.Count)
		}
		for _, q := range request.FirstAvailable {
			ask(q.DeviceClassName, q.AllocationMode, q.Count)
		}
		for class, n := range most {
			total[class] += n
		}
	}
	for class, n := range total {
		usage[corev1.ResourceName(class+corev1.ResourceClaimsPerClass)] = count(int(n))
	}
}
