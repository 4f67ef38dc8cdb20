package rig

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// Get returns the body of a page. Any status but 200 is an error.
func Get(url string) (string, error) {
	return (*Pod)(nil).Get(url)
}

// Get is [Get] from inside the pod.
func (p *Pod) Get(url string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, http.NoBody)
	if err != nil {
		return "", err
	}
	body, err := fetch(p.Client(), request)
	return string(body), err
}

// Call sends a GET with the given Host header, unless that is empty, and returns what the [Backend] behind url saw.
func Call(url, host string) (Echo, error) {
	return (*Pod)(nil).Call(url, host)
}

// Call is [Call] from inside the pod.
func (p *Pod) Call(url, host string) (Echo, error) {
	request, err := http.NewRequest(http.MethodGet, url, http.NoBody)
	if err != nil {
		return Echo{}, err
	}
	request.Host = host
	return Send(p.Client(), request)
}

// Send returns what the [Backend] that answered the request saw. Any status but 200 is an error.
func Send(client *http.Client, request *http.Request) (Echo, error) {
	var echo Echo
	body, err := fetch(client, request)
	if err == nil {
		err = json.Unmarshal(body, &echo)
	}
	return echo, err
}

func fetch(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", request.Method, request.URL, response.Status, body)
	}
	return body, err
}
