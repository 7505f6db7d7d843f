package why

import "strings"

// A remedy is for the messages that hold a phrase. Statuses and events have no finer codes than their text.
type remedy struct{ phrase, advice string }

// advise takes the first remedy that fits.
func advise(remedies []remedy, message, otherwise string) string {
	for _, r := range remedies {
		if strings.Contains(strings.ToLower(message), r.phrase) {
			return r.advice
		}
	}
	return otherwise
}

var creationRemedies = []remedy{
	{"must specify", "The quota counts resources that the pod does not state. Set them on every container, or give defaults with a LimitRange."},
	{"exceeded quota", "Raise that ResourceQuota, or lower the replicas or their requests."},
	{"failed calling webhook", "Bring that webhook's Service back, or delete its configuration: `kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations`."},
	{"admission webhook", "Change the pod template as that webhook asks."},
	{"validatingadmissionpolicy", "Change the pod template as that policy asks."},
	{"podsecurity", "Give the pod the securityContext that is named, or lower the namespace's label pod-security.kubernetes.io/enforce."},
	{"serviceaccount", "Create that ServiceAccount, or correct serviceAccountName."},
	{"priorityclass", "Create that PriorityClass, or correct priorityClassName."},
	{"runtimeclass", "Create that RuntimeClass, or correct runtimeClassName."},
	{"usage per", "Bring the resources within the namespace's LimitRange."},
}

var schedulingRemedies = []remedy{
	{"insufficient", "Lower the pod's requests, remove other pods, or add a node. `kubectl describe nodes` shows what is taken."},
	{"volume", "The pod must run where its volumes are: free that node, or use a claim that others can reach."},
	{"node affinity", "Label a node to match the pod's nodeSelector and affinity, or change them. `kubectl get nodes --show-labels` shows what there is."},
	{"taint", "Give the pod a toleration for the taint, or remove that from a node."},
	{"unschedulable", "Let pods onto a node again with `kubectl uncordon`."},
	{"free ports", "Another pod holds the hostPort on each node. Use a Service in its place, or add a node."},
	{"affinity", "Make the pod's affinity rules preferred in place of required, or add a node."},
	{"spread", "Raise maxSkew, use ScheduleAnyway, or add a node in the domain that lacks one."},
	{"claim", "Free a device for the pod's claim, or change what it asks for."},
}

var pullRemedies = []remedy{
	{"policy of never", "Load the image with `proa image import`, or change imagePullPolicy."},
	{"unauthorized", "Check the image's name, and give the pod an imagePullSecret for that registry."},
	{"denied", "Check the image's name, and give the pod an imagePullSecret for that registry."},
}

var exitRemedies = []remedy{
	{"oomkilled", "Raise the container's memory limit, or have it use less."},
	{"executable file not found", "Correct the container's command, or add that program to its image."},
	{"no such file", "Correct the container's command, or add that program to its image."},
	{"exec format", "Build the image for the node's architecture."},
	{"code 0 ", "The program ends, and this pod restarts what ends. Keep it in the foreground, or run it as a Job."},
}

var setUpRemedies = []remedy{
	{"couldn't find key", "Add that key, correct its name, or mark the reference optional."},
	{"secret", "Create that Secret in the pod's namespace, or correct its name. The pod then starts by itself."},
	{"configmap", "Create that ConfigMap in the pod's namespace, or correct its name. The pod then starts by itself."},
	{"runasnonroot", "Set runAsUser to a number other than 0, or drop runAsNonRoot."},
	{"hostpath", "Make that path on the node, or change the volume's type."},
	{"multi-attach", "Stop the pod that has the volume on the other node."},
}
