export { default as webpack } from "webpack";
