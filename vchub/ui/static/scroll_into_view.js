({ elementId, behavior }) => {
  document.getElementById(elementId).scrollIntoView({ block: "nearest", behavior });
}
