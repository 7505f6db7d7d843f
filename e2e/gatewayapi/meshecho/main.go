// Meshecho stands in for the suite's echo-advanced image, whose source is not in
// the suite's module. It is a server of HTTP on the ports given as --port, or
// else a client of the URL that comes first. Both print the lines that the suite reads.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

func main() {
	pflag.CommandLine.ParseErrorsAllowlist.UnknownFlags = true
	ports := pflag.StringArray("port", []string{"8080"}, "a port to serve")
	method := pflag.String("method", http.MethodGet, "the request's method")
	headers := pflag.StringArrayP("header", "H", nil, "NAME:VALUE")
	count := pflag.Int("count", 1, "how many requests to send")
	pflag.Parse()
	if pflag.NArg() > 0 {
		for range *count {
			if err := call(*method, pflag.Arg(0), *headers); err != nil {
				log.Fatal(err)
			}
		}
		return
	}
	failed := make(chan error)
	for _, port := range *ports {
		go func() { failed <- http.ListenAndServe(":"+port, http.HandlerFunc(echo)) }()
	}
	log.Fatal(<-failed)
}

func echo(w http.ResponseWriter, r *http.Request) {
	hostname, _ := os.Hostname() // The suite notices a missing one.
	fmt.Fprintf(w, "Hostname=%s\nHost=%s\nURL=%s\nMethod=%s\nProto=%s\n", hostname, r.Host, r.RequestURI, r.Method, r.Proto)
	printHeaders(w, "RequestHeader", r.Header)
}

func call(method, url string, headers []string) error {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ":"); strings.EqualFold(name, "Host") {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	client := http.Client{Timeout: 5 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Printf("StatusCode=%d\n", response.StatusCode)
	printHeaders(os.Stdout, "ResponseHeader", response.Header)
	_, err = io.Copy(os.Stdout, response.Body)
	fmt.Print("\n\n")
	return err
}

func printHeaders(w io.Writer, field string, headers http.Header) {
	for name, values := range headers {
		for _, value := range values {
			fmt.Fprintf(w, "%s=%s:%s\n", field, name, value)
		}
	}
}
